"""Schedules written by hand, against OpenBLAS and against Halide scheduled by hand."""

from __future__ import annotations

from benchmarks.harness.contenders import HALIDE, NUMPY, SCHEDULED, Entry, Row
from benchmarks.suites.tables import Outcome, duration, kibibytes, ratio, table, times, timing
from benchmarks.workloads import FAST_MATH, IMAGING, PADDED_BLUR, elementwise, matmul

_MATMULS = {
    "matmul_1024": matmul(1024, 1024, 1024),
    "matmul_odd": matmul(1000, 1023, 997),
    "matmul_2048": matmul(2048, 2048, 2048),
    "matmul_deep": matmul(256, 8192, 256),
}


def rows() -> list[Row]:
    """In each, the second entry is what the first is held against."""
    groups = (NUMPY, _MATMULS), (HALIDE, IMAGING), (NUMPY, {"add_16": elementwise("add", 16, arity=2)})
    against_peers = [
        Row(name, [Entry(SCHEDULED, workload), Entry(peer, workload)], time_build=SCHEDULED)
        for peer, workloads in groups
        for name, workload in workloads.items()
    ]
    padded = Row(
        "padded_blur", [Entry(SCHEDULED, PADDED_BLUR), Entry(SCHEDULED, IMAGING["blur"], "unpadded")]
    )
    return [*against_peers, padded]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    def line(outcome: Outcome) -> dict[str, str]:
        rival = outcome.row.entries[1]
        ours, theirs = outcome.of(SCHEDULED), outcome.of(rival.contender, rival.note)
        return {
            "Workload": outcome.row.name + " †" * (outcome.workload.op in FAST_MATH),
            "tensorlang": timing(ours),
            "Held against": f"{rival.label} {timing(theirs)}",
            "Speed against it": times(ratio(theirs.seconds, ours.seconds)),
            "Build": duration(ours.build_seconds),
            "Scratch a thread": kibibytes(ours.scratch_bytes and ours.scratch_bytes / threads),
        }

    return [table(list(map(line, outcomes))), "† Built with `fast_math=True`, which is Halide's default."]
