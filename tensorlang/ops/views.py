"""Operators that compute nothing: each element of the result is one element of the operand, or a border."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Failure
from tensorlang.ir.printer import show_shape
from tensorlang.lang import pad as padding
from tensorlang.lang.expression import Expr
from tensorlang.lang.functions import minimum
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.broadcast import broadcast_read
from tensorlang.ops.operator import Definition, Kind, Requirement
from tensorlang.ops.sizes import (
    Size,
    as_axes,
    as_integer,
    entries,
    is_never_negative,
    is_one,
    product,
    same_size,
    size,
    size_node,
)
from tensorlang.ops.structured import operator, with_index


@operator(Kind.VIEW)
def transpose(x: Tensor, axes: Any = None) -> Definition:
    """Axis `n` of the result is axis `axes[n]` of `x`. By default the axes are reversed.

    >>> tl.ops.transpose(np.array([[1, 2]]))
    array([[1],
           [2]])
    """
    order = as_axes(range(x.ndim)[::-1] if axes is None else axes, x.ndim, "transpose")
    if len(order) != x.ndim:
        raise DefinitionError(f"transpose of shape {show_shape(x.shape)} needs {x.ndim} axes, found {axes}.")
    shape = [x.shape[axis] for axis in order]
    result = Compute(shape, lambda *i: x[with_index(i, dict(zip(order, i, strict=True)))], "transpose")
    return Definition(result, {"axes": order})


@operator(Kind.VIEW, takes_any_size=False)
def broadcast_to(x: Tensor, shape: Any) -> Definition:
    """`x`, repeated along new leading axes and along those of size 1.

    >>> tl.ops.broadcast_to(np.array([1, 2]), (2, 2))
    array([[1, 2],
           [1, 2]])
    """
    wanted = tuple(size(each, "the shape of broadcast_to") for each in entries(shape))
    pairs = zip(reversed(x.shape), reversed(wanted), strict=False)
    if len(wanted) < x.ndim or not all(is_one(own) or same_size(own, new) for own, new in pairs):
        raise DefinitionError(
            f"broadcast_to cannot stretch the shape {show_shape(x.shape)} to {show_shape(wanted)}. "
            "Only a size of 1 stretches."
        )
    return Definition(Compute(wanted, lambda *i: broadcast_read(x, i), "broadcast_to"), {"shape": wanted})


@operator(Kind.VIEW, takes_any_size=False)
def stretch(x: Tensor, shape: Any) -> Definition:
    """`broadcast_to` a shape of the same rank, where a Dim stretches too in the calls in which it is 1.

    >>> tl.ops.stretch(np.array([[1, 2]]), (2, 2))
    array([[1, 2],
           [1, 2]])
    """
    wanted = tuple(size(each, "the shape of stretch") for each in entries(shape))
    problem = f"cannot stretch the shape {show_shape(x.shape)} to {show_shape(wanted)}"
    if len(wanted) != x.ndim:
        raise DefinitionError(f"{problem}: their ranks differ.")
    changed = [axis for axis in range(x.ndim) if not same_size(x.shape[axis], wanted[axis])]
    requirements = []
    for axis in changed:
        own, new = size_node(x.shape[axis]), size_node(wanted[axis])
        fits = make.any_of([make.eq(own, new), make.eq(own, 1)])
        if fits is FALSE:
            raise DefinitionError(f"{problem}: only a size of 1 stretches.")
        text = f"{problem}: axis {axis} has size ", ", which is neither 1 nor ", "."
        if fits is not TRUE:
            requirements.append(Requirement(fits, Failure("ArgumentError", text, (own, new))))

    def element(*i: Expr) -> Expr:
        return x[with_index(i, {axis: minimum(i[axis], x.shape[axis] - 1) for axis in changed})]

    return Definition(Compute(wanted, element, "stretch"), {"shape": wanted}, tuple(requirements))


@operator(Kind.VIEW, takes_any_size=False)
def reshape(x: Tensor, shape: Any) -> Definition:
    """The same elements in row-major order. One size may be -1, for whatever is left.

    >>> tl.ops.reshape(np.arange(4), (2, -1))
    array([[0, 1],
           [2, 3]])
    """
    given = [size(each, "the shape of reshape") for each in entries(shape)]
    problem = f"cannot reshape {show_shape(x.shape)} to {show_shape(given)}"
    unknown = [axis for axis, each in enumerate(given) if isinstance(each, int) and each < 0]
    total, known = product(x.shape), product(each for n, each in enumerate(given) if n not in unknown)
    if unknown and (unknown[1:] or given[unknown[0]] != -1 or same_size(known, 0)):
        raise DefinitionError(f"{problem}: only one size may be -1, and only where no other is 0.")
    wanted = tuple(size(total // known) if axis in unknown else each for axis, each in enumerate(given))
    counts = size_node(total), size_node(product(wanted))
    text = f"{problem}: the first holds ", " elements, and the second ", "."
    if counts[0] is not counts[1] and not any(count.variables for count in counts):
        raise DefinitionError(f"{text[0]}{counts[0]}{text[1]}{counts[1]}.")

    def element(*i: Expr) -> Expr:
        index: list[Any] = [0] * x.ndim
        for old, new in matching_axes(x.shape, wanted):
            flat: Any = 0
            for axis in new:
                flat = flat * wanted[axis] + i[axis]
            for axis in reversed(old):
                index[axis] = flat if axis == old[0] else flat % x.shape[axis]
                flat = flat // x.shape[axis] if axis != old[0] else flat
        return x[index]

    same_count = Requirement(make.eq(*counts), Failure("ArgumentError", text, counts))
    requirements = () if counts[0] is counts[1] else (same_count,)
    return Definition(Compute(wanted, element, "reshape"), {"shape": wanted}, requirements)


def matching_axes(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold equally many elements in two shapes. Sizes of 1 are in none."""
    old_axes, new_axes = ([n for n, each in enumerate(shape) if not is_one(each)] for shape in (old, new))
    ends = {size_node(product(new[: axis + 1])): n for n, axis in enumerate(new_axes, 1)}
    runs, old_start, new_start = [], 0, 0
    for n, axis in enumerate(old_axes, 1):
        end = len(new_axes) if n == len(old_axes) else ends.get(size_node(product(old[: axis + 1])), 0)
        if end > new_start or n == len(old_axes):
            runs.append((old_axes[old_start:n], new_axes[new_start:end]))
            old_start, new_start = n, end
    return runs


class Span(NamedTuple):
    """What a slice takes of one axis."""

    start: Size
    step: int
    extent: Size

    @property
    def stop(self) -> Size | None:
        """None where a backward slice reaches the first element."""
        beyond = size(self.start + self.step * (self.extent - 1) + (1 if self.step > 0 else -1))
        return None if isinstance(beyond, int) and beyond < 0 else beyond


class Window(NamedTuple):
    """A slice of each axis."""

    spans: list[Span]
    attributes: dict[str, Any]
    requirements: tuple[Requirement, ...]


def as_window(shape: Sequence[Size], name: str, starts: Any, stops: Any, steps: Any, axes: Any) -> Window:
    starts, stops = entries(starts), entries(stops)
    steps = [1] * len(starts) if steps is None else entries(steps)
    axes = as_axes(range(len(starts)) if axes is None else axes, len(shape), name)
    if not len(starts) == len(stops) == len(steps) == len(axes):
        raise DefinitionError(f"{name} needs a start, a stop and a step for each of the axes {axes}.")
    spans = [Span(0, 1, each) for each in shape]
    kept, requirements = {}, []
    for axis, start, stop, given_step in zip(axes, starts, stops, steps, strict=True):
        step = 1 if given_step is None else as_integer(given_step, f"the step of {name}")
        if step == 0:
            raise DefinitionError(f"the step of {name} cannot be 0.")
        bounds = [None if each is None else size(each, f"a bound of {name}") for each in (start, stop)]
        length = shape[axis]
        if isinstance(length, int) and not any(isinstance(each, Expr) for each in bounds):
            taken = range(length)[builtins.slice(bounds[0], bounds[1], step)]
            span = Span(taken[0], step if len(taken) > 1 else 1, len(taken)) if taken else Span(0, 1, 0)
            bounds = [span.start, span.stop]
        else:
            span, needed = _symbolic_span(length, bounds, step, f"{name} of axis {axis}")
            requirements += needed
        spans[axis] = span
        if span.step != 1 or not same_size(span.extent, length) or not same_size(span.start, 0):
            kept[axis] = (*bounds, span.step, axis)
    columns = [tuple(kept[axis][n] for axis in sorted(kept)) for n in range(4)]
    attributes = dict(zip(("starts", "stops", "steps", "axes"), columns, strict=True))
    return Window(spans, attributes, tuple(requirements))


def _symbolic_span(
    length: Size, bounds: Sequence[Size | None], step: int, role: str
) -> tuple[Span, list[Requirement]]:
    """Python would clamp a bound that is out of range, and the result's size would not be one expression."""

    def position(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        from_end = not same_size(bound, 0) and is_never_negative(-bound)
        return size(length + bound) if from_end else bound

    start = position(bounds[0], 0 if step > 0 else length - 1)
    stop = position(bounds[1], length if step > 0 else -1)
    low, high = (start, stop) if step > 0 else (stop + 1, start + 1)
    gaps = [low, high - low, length - high]
    # A bound that counts from the end must be negative, and any other must not be.
    gaps += [-b - 1 if is_never_negative(-b) else b for b in bounds if isinstance(b, Expr)]
    written = ":".join("" if bound is None else str(bound) for bound in bounds)
    text = f"the {role} is [{written}], from ", " to ", ", which does not fit its size, ", "."
    failure = Failure("BoundsError", text, tuple(map(size_node, (start, stop, length))))
    needed = [Requirement(make.ge(size_node(gap), 0), failure) for gap in gaps if not is_never_negative(gap)]
    return Span(size(start), step, size((high - low + abs(step) - 1) // abs(step))), needed


@operator(Kind.VIEW, takes_any_size=False)
def slice(x: Tensor, starts: Any, stops: Any, steps: Any = None, axes: Any = None) -> Definition:
    """`x[start:stop:step]` on each of `axes`, by default the first few. A bound may be None, or hold Dims.

    Where a Dim is involved, bounds are not clamped: one that is out of range is a BoundsError at the call.

    >>> tl.ops.slice(np.arange(10), [1], [8], steps=[3])
    array([1, 4, 7])
    """
    spans, attributes, requirements = as_window(x.shape, "slice", starts, stops, steps, axes)

    def element(*i: Expr) -> Expr:
        return x[[span.start + span.step * each for span, each in zip(spans, i, strict=True)]]

    return Definition(Compute([span.extent for span in spans], element, "slice"), attributes, requirements)


@operator(Kind.VIEW)
def pad(x: Tensor, width: Any, mode: str = "constant", constant_values: Any = 0) -> Definition:
    """As `np.pad`, in the modes constant, edge, reflect, symmetric and wrap.

    >>> tl.ops.pad(np.array([1, 2, 3]), (2, 1), mode="edge")
    array([1, 1, 1, 2, 3, 3])
    """
    result = padding.pad(x, width, mode, constant_values, "pad")
    if not x.ndim:
        return Definition(result, {"width": 0, "mode": mode, "constant_values": 0})
    widths = tuple((size(before), size(after)) for before, after in padding.pairs(width, x, "width"))
    values = tuple(padding.pairs(constant_values, x, "constant_values")) if mode == "constant" else 0
    return Definition(result, {"width": widths, "mode": mode, "constant_values": values})
