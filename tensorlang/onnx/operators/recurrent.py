"""RNN, GRU and LSTM: one product for the inputs of all steps, and then a recurrence."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, require, widened
from tensorlang.onnx.operators.indexing import reverse_sequence, reversed_along
from tensorlang.onnx.operators.layers import matmul
from tensorlang.ops.recurrent import ACTIVATIONS, recurrent

_Optional = GraphValue | None


def _with_parameters(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Any]:
    """Each list of parameters is used up by the activations that take one."""
    left, result = (iter(alphas), iter(betas)), []
    for name in map(str.lower, names):
        require(name in ACTIVATIONS, f"the activation {name}")
        result.append((name, *map(next, left, ACTIVATIONS[name][1])))
    return result


def _network(
    gates: int,
    c: Context,
    x: GraphValue,
    w: GraphValue,
    r: GraphValue,
    bias: _Optional = None,
    lengths: _Optional = None,
    hidden: _Optional = None,
    memory: _Optional = None,
    peepholes: _Optional = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> Any:
    require(direction in ("forward", "reverse", "bidirectional"), f"direction={direction!r}")
    ways = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    usual = {1: ["tanh"], 3: ["sigmoid", "tanh"], 4: ["sigmoid", "tanh", "tanh"]}[gates]
    functions = _with_parameters(activations or usual * 2, activation_alpha, activation_beta)
    cells = {3: ("reset_before", "reset_after"), 4: ("lstm", "coupled")}.get(gates, ["plain"])
    inputs, size = widened(x.transpose(1, 0, 2) if layout else x), hidden_size or r.shape[2]
    steps, batch, _ = inputs.shape
    lengths = None if lengths is None else c.sizes.resized(cast(lengths, np.int64), {0: batch})

    def part(whole: GraphValue, n: int, *shape: Any) -> GraphValue:
        return widened(whole[n]).reshape(shape)

    def first(state: _Optional, n: int) -> Any:
        if state is None:
            return ops.broadcast_to(c.constant(0, inputs.dtype), (1, batch, size))
        return part(state.transpose(1, 0, 2) if layout else state, n, 1, batch, size)

    def in_order(sequence: GraphValue, is_reversed: bool) -> Any:
        if not is_reversed:
            return sequence
        return reversed_along(sequence, 0) if lengths is None else reverse_sequence(c, sequence, lengths)

    results = []
    for n, is_reversed in enumerate(ways):
        rows = in_order(inputs, is_reversed).reshape([steps * batch, inputs.shape[2]])
        fed = matmul(c, rows, part(w, n, gates * size, w.shape[2]).T)
        extra = None if peepholes is None else part(peepholes, n, 3, size)
        if bias is not None:
            own, recalled = (part(bias, n, 2, gates, size)[half] for half in range(2))
            if linear_before_reset:
                extra, recalled = recalled, ops.where(c.constant([[1], [1], [0]], np.bool_), recalled, 0)
            fed += (own + recalled).reshape([gates * size])
        states = recurrent(
            fed.reshape([steps, batch, gates, size]),
            part(r, n, gates, size, size).transpose(2, 0, 1),
            ops.concatenate([first(each, n) for each in (hidden, memory)[: 1 + (gates == 4)]]),
            extra,
            lengths,
            cells[bool(input_forget or linear_before_reset)],
            functions[n * len(usual) :][: len(usual)],
            clip,
        )
        every = states[1 : steps + 1]
        last = [states[steps + k : steps + k + 1] for k in range(1 + (gates == 4))]
        if lengths is not None:
            every = ops.where(along(c.graph.arange(steps), 0, 3) < lengths[:, None], every, 0)
            last = [ops.where(lengths[:, None] > 0, each, 0) for each in last]
        results.append([in_order(every, is_reversed)[:, None], *last])
    every, *last = (
        ops.concatenate(list(parts), int(not n)) for n, parts in enumerate(zip(*results, strict=True))
    )
    if layout:
        every, last = every.transpose(2, 0, 1, 3), [each.transpose(1, 0, 2) for each in last]
    return [cast(each, x.dtype) for each in (every, *last)]


def _quantized_lstm(c: Context, x: GraphValue, w: GraphValue, r: GraphValue, *given: Any, **rest: Any) -> Any:
    """The weights are dequantized, so the state is not rounded at each step."""

    def real(steps: GraphValue, scale: GraphValue, zero: GraphValue) -> GraphValue:
        scale, zero = (each.reshape([each.shape[0], 1, -1]) for each in (scale, zero))
        return ((cast(steps, np.float32) - cast(zero, np.float32)) * scale).transpose(0, 2, 1)

    return _network(4, c, x, real(w, *given[5:7]), real(r, *given[7:9]), *given[:5], **rest)


CONVERTERS: dict[str, Converter] = {
    name: functools.partial(_network, gates) for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
}
MICROSOFT: dict[str, Converter] = {"DynamicQuantizeLSTM": _quantized_lstm}
