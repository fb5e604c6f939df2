"""Cases of the catalog with no schedule, static and symbolic with a hint, against their fastest peer."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.catalog.case import Case
from benchmarks.harness.contenders import AUTOMATIC, SYMBOLIC, Contender, Entry, Row
from benchmarks.suites.tables import Outcome, duration, peer_times, summary, table, times, timing
from benchmarks.workloads import FAST_MATH


@dataclass(frozen=True)
class CaseSuite:
    cases: Mapping[str, Case]
    peers: Sequence[Contender]
    more_peers: Mapping[str, Sequence[Contender]] = field(default_factory=dict)  # by the definition's name
    other_forms: Mapping[str, tuple[Contender, Case]] = field(default_factory=dict)  # a peer's own program

    def rows(self) -> list[Row]:
        def row(name: str, case: Case) -> Row:
            workload = case.workload()
            contenders = AUTOMATIC, SYMBOLIC, *self.peers, *self.more_peers.get(workload.op, ())
            entries = [Entry(contender, workload) for contender in contenders]
            if other := self.other_forms.get(name):
                entries.append(Entry(other[0], other[1].workload()))
            return Row(name, entries, time_build=AUTOMATIC)

        return [row(name, case) for name, case in self.cases.items()]

    def report(self, outcomes: list[Outcome], threads: int) -> list[str]:
        peers = list(dict.fromkeys(e.contender for o in outcomes for e in o.row.entries[2:]))
        lines = [
            {
                "Workload": o.row.name + " †" * (o.workload.op in FAST_MATH),
                "tensorlang": timing(o.of(AUTOMATIC)),
                "Fastest peer": o.named_time(o.fastest(peers)),
                "Speed against it": times(o.speedup(AUTOMATIC, o.fastest(peers))),
                "Symbolic against it": times(o.speedup(SYMBOLIC, o.fastest(peers))),
                "Symbolic against static": times(o.speedup(SYMBOLIC, AUTOMATIC)),
                "Build": duration(o.of(AUTOMATIC).build_seconds),
            }
            for o in outcomes
        ]
        builds = [seconds for o in outcomes if (seconds := o.of(AUTOMATIC).build_seconds)]
        median, longest = (statistics.median(builds), max(builds)) if builds else (None, None)
        return [
            table(lines),
            *["† Built with `fast_math=True`."] * any(o.workload.op in FAST_MATH for o in outcomes),
            summary("Against the fastest peer", (o.speedup(AUTOMATIC, o.fastest(peers)) for o in outcomes)),
            summary("Symbolic against it", (o.speedup(SYMBOLIC, o.fastest(peers)) for o in outcomes)),
            summary("Symbolic against static sizes", (o.speedup(SYMBOLIC, AUTOMATIC) for o in outcomes)),
            f"Definition to callable: median {duration(median)}, longest {duration(longest)}.",
            *[peer_times(outcomes, peers)] * (len(peers) > 1),
        ]
