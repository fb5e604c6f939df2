"""One NumPy source under `tl.jit`, `jax.jit` and `torch.compile`, and what three of the graph passes gain."""

from __future__ import annotations

from dataclasses import replace

from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.suites.tables import Outcome, duration, kibibytes, ratio, summary, table, times, timing
from benchmarks.workloads import Operand, Workload

JIT = Contender("tl.jit", "tensorlang", "benchmarks.jitted:ours")
GRAPH = Contender("graph", "tensorlang", "benchmarks.jitted:with_passes")
NUMPY = Contender("NumPy", "numpy", "benchmarks.jitted:plain")
COMPILERS = (
    Contender("jax.jit", "jax", "benchmarks.jitted:with_jax", caller_works=False),
    Contender("torch.compile", "torch", "benchmarks.jitted:with_torch"),
)


def _program(name: str, result: tuple[int, ...], *operands: Operand | tuple[int, ...]) -> Workload:
    given = tuple(each if isinstance(each, Operand) else Operand(each) for each in operands)
    return Workload(f"numpy_{name}", {}, given, Operand(result))


_ROWS, _HEADS, _OPTIONS = (4096, 1024), (8, 512, 64), 1 << 20
_WEIGHTS = [Operand(shape, span=(-0.05, 0.05)) for shape in ((512, 2048), (2048,), (2048, 512), (512,))]
_MARKET = [Operand((_OPTIONS,), span=span) for span in ((5, 30), (1, 100), (0.25, 10))]
PROGRAMS = {
    "softmax": _program("softmax", _ROWS, _ROWS),
    "layer_norm": _program("layer_norm", _ROWS, _ROWS, _ROWS[1:], _ROWS[1:]),
    "log_sum_exp": _program("log_sum_exp", _ROWS[:1], _ROWS),
    "gelu_mlp": _program("gelu_mlp", (256, 512), (256, 512), *_WEIGHTS),
    "attention": _program("attention", _HEADS, _HEADS, _HEADS, _HEADS),
    "black_scholes": _program("black_scholes", (2, _OPTIONS), *_MARKET),
    "jacobi": _program("jacobi", (2046, 2046), (2048, 2048)),
    "distances": _program("distances", (512, 512), (512, 64), (512, 64)),
}
TINY = _program("softmax", (4, 4), (4, 4))

_FEATURES, _IMAGE = (8, 64, 56, 56), (1, 128, 128, 3)
# Each with the passes that run either way.
PASSES = {
    "fuse_reduce": replace(PROGRAMS["softmax"], passes=("fuse_pointwise",)),
    "remove_redundant_transpose": _program("there_and_back", _FEATURES, _FEATURES),
    "expand_broadcast_const": _program("shade", _IMAGE, _IMAGE, Operand((*_IMAGE[:3], 1), constant=True)),
}


def rows() -> list[Row]:
    compared = [
        Row(name, [Entry(contender, workload) for contender in (JIT, *COMPILERS, NUMPY)], time_build=JIT)
        for name, workload in (PROGRAMS | {"tiny_softmax": TINY}).items()
    ]
    return compared + [
        Row(
            name,
            [Entry(GRAPH, base, "without"), Entry(GRAPH, replace(base, passes=(*base.passes, name)), "with")],
        )
        for name, base in PASSES.items()
    ]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    speeds = {o.row.name: o.speedup(JIT, o.fastest(COMPILERS)) for o in outcomes if o.row.name not in PASSES}
    compared = [
        {
            "Program": o.row.name,
            **{contender.label: timing(o.of(contender)) for contender in (JIT, *COMPILERS, NUMPY)},
            "Speed against the faster compiler": times(speeds[o.row.name]),
            "First call": duration(o.of(JIT).build_seconds),
            "Scratch": kibibytes(o.of(JIT).scratch_bytes),
        }
        for o in outcomes
        if o.row.name in speeds
    ]
    gains = [
        {
            "Pass": o.row.name,
            "Without": timing(o.of(GRAPH, "without")),
            "With": timing(o.of(GRAPH, "with")),
            "Gain": times(ratio(o.of(GRAPH, "without").seconds, o.of(GRAPH, "with").seconds)),
        }
        for o in outcomes
        if o.row.name in PASSES
    ]
    large = [speed for name, speed in speeds.items() if name in PROGRAMS]
    mean = summary("Against the faster compiler, the tiny call aside", large)
    return [*([table(compared), mean] if compared else []), *([table(gains)] if gains else [])]
