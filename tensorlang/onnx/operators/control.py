"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.node import Type
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.bodies import Values, aside, repeat, replace_if, row, stand_in, with_row
from tensorlang.onnx.context import Context, Converter, require
from tensorlang.onnx.operators.indexing import reversed_along
from tensorlang.onnx.operators.shapes import concat
from tensorlang.onnx.sizes import common_size
from tensorlang.ops.sizes import Size, as_axis, same_size, size

_LONGEST_UNROLLED = 256  # steps, of a loop whose state changes its shape

_Step = Callable[
    [GraphValue, Values], Values
]  # gives whether to go on, the next state, and a row of each stack


def _filled(c: Context, like: GraphValue, shape: Sequence[Size]) -> Any:
    return ops.broadcast_to(c.constant(0, like.dtype), shape)


def _tensors(values: Sequence[Any]) -> list[GraphValue]:
    require(all(isinstance(each, GraphValue) for each in values), "a sequence that depends on data")
    return list(values)


def _if(
    c: Context, condition: GraphValue, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> Any:
    if (holds := c.known.number_of_sizes(condition.node)) is not None:
        return c.inline(
            else_branch if c.sizes.decide_equal(holds, 0, "which branch runs") else then_branch, []
        )
    test = condition.reshape(())
    arms = [(test, then_branch), (~test, else_branch)]
    outer = set(c.sizes.bound)
    with aside(c):
        pairs = list(zip(*(_tensors(c.inline(graph, [])) for _, graph in arms), strict=True))
    require(all(a.ndim == b.ndim for a, b in pairs), "a rank that depends on data")
    inner = c.sizes.bound - outer
    unsettled = [
        (n, axis)
        for n, (a, b) in enumerate(pairs)
        for axis, own in enumerate(a.node.type.sizes)
        if not same_size(a.shape[axis], b.shape[axis]) or own.variables & inner
    ]

    def either(state: Values, pick: Callable[[Values], Values]) -> Values:
        for holds, graph in arms:
            state = replace_if(c, holds, state, lambda graph=graph: pick(c.inline(graph, [])))  # type: ignore[misc]
        return state

    shapes = [list(a.shape) for a, _ in pairs]
    if unsettled:  # a first run keeps only what the sizes need
        found = either(
            [c.size(0)] * len(unsettled), lambda xs: [c.size(xs[n].shape[axis]) for n, axis in unsettled]
        )
        for (n, axis), count in zip(unsettled, found, strict=True):
            shapes[n][axis] = c.sizes.bind(count)
    return either([_filled(c, a, shape) for (a, _), shape in zip(pairs, shapes, strict=True)], list)


def _run(c: Context, limit: GraphValue, count: Size | None, state: Sequence[Any], step: _Step) -> list[Any]:
    """The last state, and then each stack. `count` is the limit, if that is known."""
    carried, outer = len(state), set(c.sizes.bound)
    with aside(c):
        inputs = [stand_in(c, x.node.type) if isinstance(x, GraphValue) else x for x in state]
        goes_on, *made = step(stand_in(c, Type((), limit.node.type.element), "step"), inputs)
        runs_to_end = c.known.number_of_sizes(goes_on.node)
    runs_to_end = isinstance(runs_to_end, int) and runs_to_end
    if not all(map(_may_be_alike, state, made)):
        if not (runs_to_end and isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED):
            raise DefinitionError(
                "a state that grows, or is a sequence, needs a fixed number of steps, "
                f"from 1 to {_LONGEST_UNROLLED}."
            )
        return _unrolled(c, count, state, step)
    rows, inner = _tensors(made[carried:]), c.sizes.bound - outer
    require(
        not any(n.variables & inner for x in rows for n in x.node.type.sizes),
        "a stack of rows whose size depends on data",
    )
    if not rows:
        return repeat(c, limit, state, step)[1]
    if not runs_to_end:  # a first run counts the steps
        count = c.sizes.bind(repeat(c, limit, state, lambda n, given: step(n, given)[: 1 + carried])[0])
    elif count is None:
        count = c.sizes.bind(limit)

    def stacking(n: GraphValue, given: Values) -> Values:
        _, *made = step(n, given[:carried])
        pairs = zip(given[carried:], made[carried:], strict=True)
        return [c.constant(True, bool), *made[:carried], *(with_row(c, stack, n, x) for stack, x in pairs)]

    assert count is not None
    return repeat(c, c.size(count), [*state, *(_filled(c, x, [count, *x.shape]) for x in rows)], stacking)[1]


def _may_be_alike(before: Any, after: Any) -> bool:
    if not isinstance(before, GraphValue) or not isinstance(after, GraphValue) or before.ndim != after.ndim:
        return False
    gaps = (size(new - old) for old, new in zip(before.shape, after.shape, strict=True))
    return not any(isinstance(gap, int) and gap for gap in gaps)


def _unrolled(c: Context, count: int, state: Sequence[Any], step: _Step) -> list[Any]:
    rows = []
    for n in range(count):
        _, *made = step(c.size(n), state)
        state = made[: len(state)]
        rows.append([each[None] for each in made[len(state) :]])
    return [*state, *(concat(c, *parts, axis=0) for parts in zip(*rows, strict=True))]


def _loop(
    c: Context,
    most: GraphValue | None = None,
    condition: GraphValue | None = None,
    *state: Any,
    body: onnx.GraphProto,
) -> Any:
    limit = c.size(2**40) if most is None else ops.maximum(most.reshape(()), 0)
    limit = limit if condition is None else ops.where(condition.reshape(()), limit, 0)

    def step(n: GraphValue, given: Values) -> Values:
        always = c.constant(True, bool)
        goes_on, *made = c.inline(body, [n, always, *given])
        made = [_as_declared(c, x, declared) for x, declared in zip(made, body.output[1:], strict=True)]
        return [always if condition is None else goes_on.reshape(()), *made]

    return _run(c, limit, c.known.number_of_sizes(limit.node), state, step)


def _as_declared(c: Context, x: Any, declared: onnx.ValueInfoProto) -> Any:
    """A size that depends on data, but that the model says is a number."""
    axes = declared.type.tensor_type.shape.dim
    if not isinstance(x, GraphValue) or len(axes) != x.ndim:
        return x
    pairs = enumerate(zip(x.node.type.sizes, axes, strict=True))
    return c.sizes.resized(
        x,
        {
            n: axis.dim_value
            for n, (own, axis) in pairs
            if axis.dim_value > 0 and own.variables & c.sizes.bound
        },
    )


def _scan(
    c: Context,
    *given: Any,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Any = None,
) -> Any:
    require(c.opset >= 9, "the Scan of opset 8")
    state, scanned = given[:-num_scan_inputs], given[-num_scan_inputs:]
    axes = [
        as_axis(scan_input_axes[n] if scan_input_axes else 0, x.ndim, "it") for n, x in enumerate(scanned)
    ]
    count = common_size([x.shape[axis] for x, axis in zip(scanned, axes, strict=True)])
    sources = [(c.sizes.resized(x, {axis: count}), axis) for x, axis in zip(scanned, axes, strict=True)]
    backward = scan_input_directions or [0] * len(scanned)

    def step(n: GraphValue, carried: Values) -> Values:
        rows = [
            row(x, axis, count - 1 - n if back else n)
            for (x, axis), back in zip(sources, backward, strict=True)
        ]
        return [c.constant(True, bool), *c.inline(body, [*carried, *rows])]

    results = _run(c, c.size(count), count, state, step)
    for n, stack in enumerate(results[len(state) :]):
        stack = reversed_along(stack, 0) if scan_output_directions and scan_output_directions[n] else stack
        axis = as_axis(scan_output_axes[n] if scan_output_axes else 0, stack.ndim, "it")
        results[len(state) + n] = stack.transpose(*range(1, axis + 1), 0, *range(axis + 1, stack.ndim))
    return results


CONVERTERS: dict[str, Converter] = {"If": _if, "Loop": _loop, "Scan": _scan}
