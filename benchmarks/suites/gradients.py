"""Both passes of a layer together, against PyTorch, torch.compile and JAX, and the cost of `to_torch`."""

from __future__ import annotations

from benchmarks import training
from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.suites.tables import MISSING, Outcome, peer_times, summary, table, times, timing
from benchmarks.workloads import Operand, Workload

_OURS = Contender("tensorlang", "tensorlang", "benchmarks.training.contenders:as_one_kernel")
_IN_TORCH = Contender("to_torch", "tensorlang", "benchmarks.training.contenders:inside_pytorch")
_PEERS = (
    Contender("PyTorch", "torch", "benchmarks.training.with_torch:eager"),
    Contender("torch.compile", "torch", "benchmarks.training.with_torch:compiled"),
    Contender("JAX", "jax", "benchmarks.training.with_jax:prepare", caller_works=False),
)
_SMALL = "benchmarks.training.small_call"
_OPERATORS = (
    Contender("to_torch of a kernel", "tensorlang", f"{_SMALL}:of_a_kernel"),
    Contender("to_torch of tl.jit", "tensorlang", f"{_SMALL}:of_a_jitted_function"),
    Contender("custom_op around NumPy", "torch", f"{_SMALL}:around_numpy"),
)
_GROUPS = {"Standard layers": training.standard(), "Composed operators": training.composed()}


def _small_call(passes: str, results: int) -> Row:
    operands, result = (Operand((16,)),) * 3, Operand((17 * results,))
    workload = Workload(
        "small", {}, operands, result, options={"passes": passes}, reference=f"{_SMALL}:expected"
    )
    return Row(f"small_call_{passes}", [Entry(each, workload) for each in _OPERATORS])


def rows() -> list[Row]:
    layers = [
        Row(name, [Entry(each, workload) for each in (_OURS, _IN_TORCH, *_PEERS)])
        for group in _GROUPS.values()
        for name, workload in group.items()
    ]
    return [*layers, _small_call("forward", 1), _small_call("both", 3)]


def _peak(outcome: Outcome, contender: Contender | None) -> str:
    size = outcome.of(contender).scratch_bytes
    return MISSING if size is None else f"{size / 2**20:.1f}"


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    layers = [o for o in outcomes if o.workload.op != "small"]
    lines = [
        {
            "Layer": o.row.name,
            "Time": timing(o.of(_OURS)),
            "Fastest peer": o.named_time(o.fastest(_PEERS)),
            "Speed": times(o.speedup(_OURS, o.fastest(_PEERS))),
            "Through to_torch": times(o.speedup(_IN_TORCH, o.fastest(_PEERS))),
            "Peak MiB": _peak(o, _OURS),
            "Those of the peers": ", ".join(_peak(o, peer) for peer in _PEERS),
        }
        for o in layers
    ]
    small = [
        {"Call": o.row.name} | {each.label: timing(o.of(each)) for each in _OPERATORS}
        for o in outcomes
        if o not in layers
    ]
    summaries = [
        summary(
            f"{title}, {ours.label}",
            (o.speedup(ours, o.fastest(_PEERS)) for o in layers if o.row.name in group),
        )
        for title, group in _GROUPS.items()
        for ours in (_OURS, _IN_TORCH)
    ]
    return [
        *([table(lines), *summaries, peer_times(layers, _PEERS)] if layers else []),
        *([table(small)] if small else []),
    ]
