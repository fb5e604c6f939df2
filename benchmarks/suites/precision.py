"""int8 and int4 products beside oneDNN and ONNX Runtime, and 16-bit floats beside our own float32."""

from __future__ import annotations

from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.suites.tables import Outcome, ratio, table, times, timing
from benchmarks.workloads import Operand, Workload

_HOME = "benchmarks.precision"
OURS = Contender("tensorlang", "tensorlang", f"{_HOME}:ours")
ONNX_RUNTIME = Contender("ONNX Runtime", "onnxruntime", f"{_HOME}:onnx_runtime")
ONEDNN = Contender("oneDNN", "torch", f"{_HOME}:onednn")
NARROW, WIDE = (Contender(label, "tensorlang", f"{_HOME}:in_floats") for label in ("tensorlang", "float32"))

_BLOCK = 32
_LEVEL = 1.5 / 255  # libraries round their results differently


def _workload(
    op: str, operands: list[Operand], result: Operand, tolerance: float, **options: int
) -> Workload:
    return Workload(op, {}, tuple(operands), result, tolerance, options=options, reference=f"{_HOME}:{op}")


def _int8(op: str, name: str, x: tuple[int, ...], weights: tuple[int, ...]) -> Row:
    """Weights of seven bits, on which the peers do not saturate without VNNI."""
    operands = [Operand(x, "uint8", (0, 256)), Operand(weights, "int8", (-64, 64), constant=True)]
    workload = _workload(op, operands, Operand((*x[:-1], weights[-1]), "uint8"), _LEVEL)
    return Row(f"{op}_{name}", [Entry(each, workload) for each in (OURS, ONNX_RUNTIME, ONEDNN)])


def _int4(m: int, k: int, n: int, level: int) -> Row:
    """At accuracy level 4 the rows are rounded to int8 first."""
    weights = Operand((n, k // _BLOCK, _BLOCK // 2), "uint8", (0, 256), constant=True)
    operands = [Operand((m, k)), weights, Operand(weights.shape[:2], span=(0.5, 1), constant=True)]
    workload = _workload(
        "int4_matmul", operands, Operand((m, n)), 0.02 if level else 1e-5, accuracy_level=level
    )
    name = f"int4_matmul_{m}x{k}x{n}_{'int8' if level else 'float32'}"
    return Row(name, [Entry(each, workload) for each in (OURS, ONNX_RUNTIME)])


def _floats(m: int, k: int, n: int, dtype: str) -> Row:
    def entry(contender: Contender, dtype: str) -> Entry:
        operands = [Operand((m, k), dtype), Operand((k, n), dtype, constant=True)]
        return Entry(contender, _workload("float_matmul", operands, Operand((m, n), dtype), 0.01))

    return Row(f"{dtype}_matmul_{m}x{k}x{n}", [entry(NARROW, dtype), entry(WIDE, "float32")])


def rows() -> list[Row]:
    products = (1, 2048, 4096), (128, 384, 1536), (512, 1024, 1024)
    layers = (56, 64, 64, 3), (14, 256, 256, 3), (28, 512, 128, 1)
    return [
        *(_int8("int8_matmul", f"{m}x{k}x{n}", (m, k), (k, n)) for m, k, n in products),
        *(_int8("int8_conv", f"{h}x{h}x{c}_{p}x{p}", (1, h, h, c), (p, p, c, o)) for h, c, o, p in layers),
        *(_int4(m, 2048, 4096, level) for level in (0, 4) for m in (1, 32)),
        *(
            _floats(m, 2048, n, dtype)
            for dtype in ("float16", "bfloat16")
            for m, n in ((1, 8192), (256, 1024))
        ),
    ]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    def line(outcome: Outcome) -> dict[str, str]:
        ours, *peers = (entry.contender for entry in outcome.row.entries)
        peer = outcome.fastest(peers)
        return {
            "Product": outcome.row.name,
            "tensorlang": timing(outcome.of(ours)),
            "Beside": f"{peer.label} {timing(outcome.of(peer))}" if peer else "–",
            "Speed against it": times(ratio(outcome.of(peer).seconds, outcome.of(ours).seconds)),
        }

    return [table(list(map(line, outcomes)))]
