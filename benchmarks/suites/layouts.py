"""Views and updates in place, early exits and selections, each beside what a user would otherwise run."""

from __future__ import annotations

from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.suites.tables import Outcome, table, times, timing
from benchmarks.workloads import Operand, Workload

OURS = Contender("tensorlang", "tensorlang", "benchmarks.layouts:ours")
JIT = Contender("tl.jit", "tensorlang", "benchmarks.layouts:jitted")
DENSE = Contender("contiguous", "tensorlang", "benchmarks.layouts:contiguous")
NUMPY = Contender("NumPy", "numpy", "benchmarks.references.layouts:with_numpy")
NUMBA = (
    Contender("Numba serial", "numba", "benchmarks.peers.numba_layouts:serial", fast_math=True),
    Contender("Numba parallel", "numba", "benchmarks.peers.numba_layouts:threaded", fast_math=True),
)


def _row(name: str, op: str, result: Operand, *operands: Operand, rivals, tolerance=1e-5, **options) -> Row:
    reference = f"benchmarks.references.layouts:{op}"
    workload = Workload(op, {}, operands, result, tolerance, options=options, reference=reference)
    return Row(name, [Entry(contender, workload) for contender in (OURS, *rivals)])


def rows() -> list[Row]:
    found = []
    for op, image in (
        ("blur", Operand((1536, 2560))),
        ("brighten", Operand((1536, 2560, 3), "uint8", (0, 256))),
    ):
        for view in ("crop", "crops", "fortran"):  # the last two fill an array that lies alike
            found.append(_row(f"{op}_{view}", op, image, image, rivals=[DENSE], view=view))
    for n in (256, 1024, 4096):
        given = Operand((n, n)), Operand((n,))
        found.append(_row(f"transposed_{n}", "transposed", given[1], *given, rivals=[JIT, NUMPY]))
    signal, field = Operand((1 << 20,)), Operand((2048, 2048))
    found.append(_row("windows", "windows", Operand(((1 << 20) - 199,)), signal, rivals=[JIT, NUMPY]))
    found.append(_row("two_fields", "two_fields", Operand((2, *field.shape)), field, field, rivals=NUMBA))
    for dtype in ("float32", "float64"):
        axes = Operand((1024,), dtype, (-2, 0.6)), Operand((768,), dtype, (-1.2, 1.2))
        found.append(
            _row(f"mandelbrot_{dtype}", "mandelbrot", Operand((768, 1024), "int32"), *axes, rivals=NUMBA)
        )
    for count in (3, 100_000):
        points = Operand((count, 2), "int32", (-100, 2148)), Operand((count,))
        found.append(_row(f"sources_{count}", "sources", field, field, *points, rivals=NUMBA[:1]))
    for k in (8, 32):
        for depth, count in ((3, 20_000), (32, 10_000)):
            given = Operand((1000, depth)), Operand((count, depth))
            found.append(
                _row(f"nearest_{k}_in_{depth}", "nearest", Operand((1000, k)), *given, rivals=NUMBA, k=k)
            )
        found.append(
            _row(f"largest_{k}", "largest", Operand((256, k)), Operand((256, 32_000)), rivals=NUMBA, k=k)
        )
    return found


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    lines = []
    for o in outcomes:
        rival = o.fastest([entry.contender for entry in o.row.entries if entry.contender not in (OURS, JIT)])
        has_jit = any(entry.contender is JIT for entry in o.row.entries)
        lines.append(
            {
                "Workload": o.row.name,
                "tensorlang": timing(o.of(OURS)),
                "Beside": o.named_time(rival),
                "Speed against it": times(o.speedup(OURS, rival)),
                "Under tl.jit": times(o.speedup(JIT, rival) if has_jit else None),
            }
        )
    return [table(lines)]
