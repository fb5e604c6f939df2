"""The cells of recurrent networks, each as one Recurrence over time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorlang.lang import reductions
from tensorlang.lang.expression import Expr
from tensorlang.lang.functions import clip, element_function, elu, leaky_relu, maximum, minimum, where
from tensorlang.lang.recurrence import Recurrence
from tensorlang.lang.reductions import ReduceAxis
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.structured import operator

_tanh = element_function("tanh")

ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {  # with their usual parameters
    "affine": (lambda x, a, b: a * x + b, (1.0, 0.0)),
    "elu": (elu, (1.0,)),
    "hardsigmoid": (lambda x, a, b: clip(a * x + b, 0, 1), (0.2, 0.5)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "relu": (lambda x: maximum(x, 0), ()),
    "scaledtanh": (lambda x, a, b: a * _tanh(b * x), (1.0, 1.0)),
    "sigmoid": (element_function("sigmoid"), ()),
    "softplus": (lambda x: element_function("logaddexp")(x, 0), ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "tanh": (_tanh, ()),
    "thresholdedrelu": (lambda x, a: where(x > a, x, 0), (1.0,)),
}


@operator(Kind.OPAQUE, operands=5, takes_any_size=False)
def recurrent(
    fed: Tensor,
    weights: Tensor,
    start: Tensor,
    extra: Tensor | None = None,
    lengths: Tensor | None = None,
    cell: str = "plain",
    activations: Any = (("tanh",),),
    limit: float | None = None,
) -> Definition:
    """The hidden state before the first step and after each one, and then the last memory of an LSTM.

    `fed` (steps, batch, gates, size) is what the input gives each gate, `weights` (size, gates, size) what
    the state does, and `start` is (1 or 2, batch, size). `extra` (3, size) holds an LSTM's peepholes, or the
    bias that a GRU resets. A sequence keeps its state once it is as long as `lengths` says.
    """
    steps, batch, _, size = fed.shape
    k = ReduceAxis(size, "k")

    def activate(n: int, x: Expr, is_gate: bool = True) -> Expr:
        name, *parameters = activations[n]
        return ACTIVATIONS[name][0](clip(x, -limit, limit) if limit and is_gate else x, *parameters)

    def step(states: Sequence[Tensor], t: Expr, b: Expr, j: Expr) -> tuple[Expr, ...]:
        def recalled(gate: int, factor: Expr | None = None) -> Expr:
            past = states[0][t - 1, b, k]
            return reductions.sum((past if factor is None else past * factor) * weights[k, gate, j], k)

        def total(gate: int) -> Expr:
            return fed[t, b, gate, j] + recalled(gate)

        def peeping(gate: int, memory: Expr) -> Expr:
            return activate(0, total(gate) if extra is None else total(gate) + extra[gate, j] * memory)

        def held(n: int, new: Expr) -> Expr:
            return new if lengths is None else where(t < lengths[b], new, states[n][t - 1, b, j])

        if cell == "plain":
            return (held(0, activate(0, total(0))),)
        if cell in ("lstm", "coupled"):
            old = states[1][t - 1, b, j]
            admitted = peeping(0, old)
            kept = peeping(2, old) if cell == "lstm" else 1 - admitted
            memory = kept * old + admitted * activate(1, total(3))
            return held(0, peeping(1, memory) * activate(2, memory, False)), held(1, memory)
        update, reset = activate(0, total(0)), activate(0, total(1))
        if cell == "reset_before":
            recollection = recalled(2, states[1][t, b, k])
        else:
            recollection = reset * (recalled(2) if extra is None else recalled(2) + extra[2, j])
        new = (1 - update) * activate(1, fed[t, b, 2, j] + recollection) + update * states[0][t - 1, b, j]
        return (held(0, new), reset) if cell == "reset_before" else (held(0, new),)

    has_memory = cell in ("lstm", "coupled")
    rows = (0, 1) if has_memory else (0, 0) if cell == "reset_before" else (0,)
    initial = tuple(functools.partial(lambda n, t, b, j: start[n, b, j], n) for n in rows)
    members: Any = Recurrence((steps, batch, size), step, initial, "state", fed.buffer.dtype)

    def after(n: int, count: Any, b: Expr, j: Expr) -> Expr:
        return where(count > 0, members[n][count - 1, b, j], start[n, b, j])

    def element(t: Expr, b: Expr, j: Expr) -> Expr:
        hidden = after(0, minimum(t, steps), b, j)
        return where(t <= steps, hidden, after(1, t - 1, b, j)) if has_memory else hidden

    result = Compute((steps + 1 + has_memory, batch, size), element, "recurrent")
    return Definition(result, {"cell": cell, "activations": tuple(map(tuple, activations)), "limit": limit})
