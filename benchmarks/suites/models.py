"""Published ONNX models, against ONNX Runtime with all its optimizations on. It downloads them."""

from __future__ import annotations

from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.models import MINILM, RESNET, TOLERANCE, footprint, inputs_of, model_path
from benchmarks.suites.tables import Outcome, duration, summary, table, times, timing
from benchmarks.workloads import Operand, Workload

OURS = Contender("tensorlang", "tensorlang", "benchmarks.models.runtimes:ours")
THEIRS = Contender("ONNX Runtime", "onnxruntime", "benchmarks.models.runtimes:theirs")


def _minilm(batch: int, length: int) -> Workload:
    operands, result = (Operand((batch, length), "int64"),) * 3, Operand((batch, length, 384))
    return Workload("model", {}, operands, result, TOLERANCE, options={"model": MINILM})


def rows() -> list[Row]:
    workloads = {f"minilm_{b}x{n}": _minilm(b, n) for b, n in ((1, 16), (1, 128), (8, 128))}
    workloads["resnet18"] = Workload(
        "model", {}, (Operand((1, 3, 224, 224)),), Operand((1, 1000)), TOLERANCE, options={"model": RESNET}
    )
    return [Row(name, [Entry(OURS, each), Entry(THEIRS, each)]) for name, each in workloads.items()]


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
    largest = {o.workload.options["model"]: o for o in outcomes if o.of(OURS).seconds}
    mean = summary("Against ONNX Runtime", (o.speedup(OURS, THEIRS) for o in outcomes))
    costs = [_costs(o, threads) for o in largest.values()]
    return [table(lines), mean, *([table(costs)] if costs else [])]


def _costs(outcome: Outcome, threads: int) -> dict[str, str]:
    given = model_path(outcome.workload.options["model"]), inputs_of(outcome.workload), threads
    cold, cached = footprint.measure(OURS.library, *given, times=2)
    (theirs,) = footprint.measure(THEIRS.library, *given)
    return {
        "Model": outcome.row.name,
        "Load and build, cold": duration(cold.seconds),
        "From the cache": duration(cached.seconds),
        "ONNX Runtime's load": duration(theirs.seconds),
        "Peak MiB running: ours, its": f"{cached.running_bytes >> 20}, {theirs.running_bytes >> 20}",
        "Peak MiB loading: ours, its": f"{cached.loading_bytes >> 20}, {theirs.loading_bytes >> 20}",
    }
