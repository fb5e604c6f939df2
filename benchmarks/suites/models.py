"""ONNX models, against ONNX Runtime with all its optimizations on. It downloads or exports them."""

from __future__ import annotations

from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.models.zoo import SAMPLES
from benchmarks.suites.tables import Outcome, summary, table, times, timing
from benchmarks.workloads import Operand, Workload

OURS = Contender("tensorlang", "tensorlang", "benchmarks.models.runtimes:ours")
THEIRS = Contender("ONNX Runtime", "onnxruntime", "benchmarks.models.runtimes:theirs")


def _workload(name: str) -> Workload:
    """It has no operands, since each worker makes the sample's own."""
    result, tolerance = Operand(SAMPLES[name].shape), SAMPLES[name].tolerance
    reference = "benchmarks.models.runtimes:expected"
    return Workload("model", {}, (), result, tolerance, options={"sample": name}, reference=reference)


def rows() -> list[Row]:
    return [Row(name, [Entry(each, _workload(name)) for each in (OURS, THEIRS)]) for name in SAMPLES]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    lines = [
        {
            "Model": o.row.name,
            OURS.label: timing(o.of(OURS)),
            THEIRS.label: timing(o.of(THEIRS)),
            "Speed against it": times(o.speedup(OURS, THEIRS)),
        }
        for o in outcomes
    ]
    return [table(lines), summary("Against ONNX Runtime", (o.speedup(OURS, THEIRS) for o in outcomes))]
