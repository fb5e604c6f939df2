"""Textbook definitions with no schedule, against the fastest of all the peers and the machine's limits."""

from __future__ import annotations

import math
import os
import statistics

from benchmarks.harness.contenders import AUTOMATIC, COPIES, PEAK, PEERS, SYMBOLIC, Entry, Row
from benchmarks.harness.data import size_in_bytes
from benchmarks.suites.tables import (
    ERRORS_NOTE,
    MISSING,
    Outcome,
    duration,
    kibibytes,
    peer_times,
    summary,
    table,
    times,
    timing,
)
from benchmarks.workloads import FAST_MATH, HEADLINE, ULP_BOUNDS, Operand, Workload

_COPY_ROW = 4096  # float32 elements


def traffic(workload: Workload) -> int:
    return sum(map(size_in_bytes, (*workload.operands, workload.result)))


def limits(workload: Workload, note: str = "") -> list[Entry]:
    """As many multiply-adds as the workload, or else a copy that reads and writes as many bytes."""
    if workload.flops:
        ones = Operand((len(os.sched_getaffinity(0)), 1024), span=(1, 1))
        return [Entry(PEAK, Workload("peak", {}, (ones,), ones, 0, workload.flops), note)]
    block = Operand((math.ceil(traffic(workload) / (8 * _COPY_ROW)), _COPY_ROW), span=(0, 1))
    return [Entry(copy, Workload("copy", {}, (block,), block, 0), note) for copy in COPIES]


def row(name: str, workload: Workload) -> Row:
    entries = [Entry(contender, workload) for contender in (AUTOMATIC, SYMBOLIC, *PEERS)]
    return Row(name, entries + limits(workload), time_build=AUTOMATIC)


def rows() -> list[Row]:
    return [row(name, make(1)) for name, make in HEADLINE.items()]


def _against_limit(outcome: Outcome) -> str:
    limit = outcome.fastest((PEAK, *COPIES))
    seconds, flops = outcome.of(limit).seconds, outcome.workload.flops
    if seconds is None:
        return MISSING
    rate = (
        f"{flops / seconds / 1e9:.0f} GFLOP/s"
        if flops
        else f"{traffic(outcome.workload) / seconds / 1e9:.0f} GB/s"
    )
    return f"{times(outcome.speedup(AUTOMATIC, limit))} of {rate}"


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    lines = [
        {
            "Workload": o.row.name + " †" * (o.workload.op in FAST_MATH),
            "tensorlang": timing(o.of(AUTOMATIC)),
            "Fastest peer": o.named_time(o.fastest()),
            "Speed against it": times(o.speedup(AUTOMATIC, o.fastest())),
            "Against the fastest as accurate": times(o.speedup(AUTOMATIC, o.fastest(accurate=True))),
            "Against peak or copy": _against_limit(o),
            "Symbolic against static": times(o.speedup(SYMBOLIC, AUTOMATIC)),
            "Build": duration(o.of(AUTOMATIC).build_seconds),
            "Scratch": kibibytes(o.of(AUTOMATIC).scratch_bytes),
        }
        for o in outcomes
    ]
    builds = [seconds for o in outcomes if (seconds := o.of(AUTOMATIC).build_seconds)]
    median, longest = (statistics.median(builds), max(builds)) if builds else (None, None)
    loose = ", ".join(peer.label for peer in PEERS if peer.fast_math)
    return [
        table(lines),
        f"† Built with `fast_math=True`. These peers always use their own fast math: {loose}.",
        summary("Against the fastest peer", (o.speedup(AUTOMATIC, o.fastest()) for o in outcomes)),
        summary(
            "Against the fastest as accurate",
            (o.speedup(AUTOMATIC, o.fastest(accurate=True)) for o in outcomes),
        ),
        summary("Symbolic against static sizes", (o.speedup(SYMBOLIC, AUTOMATIC) for o in outcomes)),
        f"Definition to callable: median {duration(median)}, longest {duration(longest)}.",
        peer_times(outcomes),
        *[ERRORS_NOTE] * any(o.workload.op in ULP_BOUNDS for o in outcomes),
    ]
