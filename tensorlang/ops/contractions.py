"""Sums of products: `matmul` and `einsum`."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tensorlang.errors import DefinitionError
from tensorlang.ir.printer import show_shape
from tensorlang.ir.types import DType
from tensorlang.lang import reductions
from tensorlang.lang.dtypes import DTypeLike, as_dtype, public_dtype
from tensorlang.lang.expression import Expr
from tensorlang.lang.promotion import common_type
from tensorlang.lang.reductions import ReduceAxis, working_type
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.broadcast import broadcast_shapes
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.sizes import Size, is_one, same_size
from tensorlang.ops.structured import operator, variadic

_Label = str | int  # a letter, or the place of a broadcast axis counted from the last
_LARGE = 1024
_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Sequence[_Label]


def product_type(tensors: Sequence[Tensor]) -> DType:
    return common_type(*(tensor.any_element for tensor in tensors))


@operator(Kind.CONTRACTION, operands=2)
def matmul(a: Tensor, b: Tensor, dtype: DTypeLike | None = None) -> Definition:
    """`a @ b`, with NumPy's rules for vectors and for stacks of matrices. It sums in any `dtype`.

    >>> tl.ops.matmul(np.array([[1, 2], [3, 4]]), np.array([1, 10]))
    array([21, 43])
    """
    if not a.ndim or not b.ndim:
        raise DefinitionError(
            f"matmul cannot multiply the shapes {show_shape(a.shape)} and {show_shape(b.shape)}: "
            "each needs at least one axis. Use * for a scalar."
        )
    return _stacked(
        "matmul", a, "ik"[-a.ndim :], b, "kj"[: b.ndim], None if dtype is None else as_dtype(dtype)
    )


@operator(Kind.CONTRACTION, operands=2)
def vecdot(a: Tensor, b: Tensor) -> Definition:
    """The dot products along the last axis, with `a` conjugated. The other axes broadcast.

    >>> tl.ops.vecdot(np.array([[1, 2], [3, 4]]), np.array([[1, 10], [1, 1]]))
    array([21,  7])
    """
    return _stacked("vecdot", _conjugated(a), "k", b, "k")


@operator(Kind.CONTRACTION, operands=2)
def matvec(a: Tensor, b: Tensor) -> Definition:
    """A stack of matrices times a stack of vectors.

    >>> tl.ops.matvec(np.array([[1, 2], [3, 4]]), np.array([1, 10]))
    array([21, 43])
    """
    return _stacked("matvec", a, "ik", b, "k")


@operator(Kind.CONTRACTION, operands=2)
def vecmat(a: Tensor, b: Tensor) -> Definition:
    """A stack of vectors, conjugated, times a stack of matrices.

    >>> tl.ops.vecmat(np.array([1, 10]), np.array([[1, 2], [3, 4]]))
    array([31, 42])
    """
    return _stacked("vecmat", _conjugated(a), "k", b, "kj")


def _conjugated(x: Tensor) -> Tensor:
    return Compute(x.shape, lambda *i: x[i].conj(), "conjugate") if x.buffer.dtype.is_complex else x


def _stacked(
    name: str, a: Tensor, a_axes: str, b: Tensor, b_axes: str, dtype: DType | None = None
) -> Definition:
    """The sum over `k`. The letters name the last axes of each, and the axes before those broadcast."""
    problem = f"{name} cannot multiply the shapes {show_shape(a.shape)} and {show_shape(b.shape)}"
    if a.ndim < len(a_axes) or b.ndim < len(b_axes):
        raise DefinitionError(f"{problem}: a vector needs at least one axis, and a matrix two.")
    if not same_size(a.shape[-1], inner := b.shape[-len(b_axes)]):
        raise DefinitionError(f"{problem}: the inner sizes, {a.shape[-1]} and {inner}, differ.")
    try:
        batch = broadcast_shapes([a.shape[: -len(a_axes)], b.shape[: -len(b_axes)]], name, DefinitionError)
    except DefinitionError:
        raise DefinitionError(f"{problem}: their leading sizes must be equal, or 1.") from None
    factors = [_Factor(x, axis_labels("..." + axes, x.ndim)) for x, axes in ((a, a_axes), (b, b_axes))]
    kept: list[_Label] = [*range(-len(batch), 0), *a_axes[:-1], *b_axes[1:]]
    attributes = {} if dtype is None else {"dtype": public_dtype(dtype)}
    return Definition(_contract(factors, kept, dtype or product_type([a, b]), name), attributes)


@variadic(Kind.CONTRACTION, takes_list=False)
def einsum(subscripts: str, *arrays: Tensor) -> Definition:
    """As `np.einsum` with a string. Three or more arrays are contracted in pairs, the cheapest first.

    >>> tl.ops.einsum("ij,ij->i", np.array([[1, 2], [3, 4]]), np.array([[1, 10], [1, 1]]))
    array([21,  7])
    """
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    if not re.fullmatch(rf"{_TERM}(?:,{_TERM})*(?:->{_TERM})?", text):
        raise DefinitionError(f"einsum takes subscripts such as 'ij,jk->ik', found {subscripts!r}.")
    left, arrow, right = text.partition("->")
    if len(terms := left.split(",")) != len(arrays):
        raise DefinitionError(f"einsum {text!r} takes {len(terms)} arrays, found {len(arrays)}.")
    factors = [_Factor(x, axis_labels(term, x.ndim)) for x, term in zip(arrays, terms, strict=True)]
    for (x, labels), term in zip(factors, terms, strict=True):
        if len(labels) != x.ndim:
            raise DefinitionError(f"einsum cannot name the shape {show_shape(x.shape)} with {term!r}.")
    counts = Counter(label for factor in factors for label in factor.labels)
    broadcast = sum(isinstance(label, int) for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    kept = axis_labels(right, len(right.replace("...", "")) + broadcast)
    if len(set(kept)) < len(kept) or not counts.keys() >= set(kept) or (broadcast and "..." not in right):
        raise DefinitionError(
            f"the output of einsum {text!r} must name only axes of its inputs, each once, and keep any '...'."
        )
    _sizes(factors)
    dtype = product_type(arrays)
    while len(factors) > 2:
        pairs = itertools.combinations(range(len(factors)), 2)
        pair, labels = min(
            (_partial(factors, at, kept) for at in pairs), key=lambda each: _cost(factors, *each)
        )
        partial = _contract([factors[n] for n in pair], labels, working_type(dtype), "partial")
        factors = [_Factor(partial, labels), *(each for n, each in enumerate(factors) if n not in pair)]
    return Definition(_contract(factors, kept, dtype, "einsum"), {"subscripts": text})


def _partial(
    factors: Sequence[_Factor], pair: tuple[int, int], kept: Sequence[_Label]
) -> tuple[tuple[int, int], list[_Label]]:
    """The pair, with those of its axes that the others or the result still need."""
    needed = {*kept, *(label for n, each in enumerate(factors) if n not in pair for label in each.labels)}
    return pair, [label for label in _sizes([factors[n] for n in pair]) if label in needed]


def _cost(factors: Sequence[_Factor], pair: tuple[int, int], labels: Sequence[_Label]) -> tuple[float, float]:
    """Its products, and then its elements. A size that is not known counts as large."""
    sizes = _sizes([factors[n] for n in pair])
    counts = {label: size if isinstance(size, int) else _LARGE for label, size in sizes.items()}
    has_sum = len(labels) < len(sizes)
    elements = math.prod(counts[label] for label in labels)
    is_outer = not has_sum and elements > max(
        math.prod(map(counts.__getitem__, factors[n].labels)) for n in pair
    )
    return math.inf if is_outer else math.prod(counts.values()), elements


def axis_labels(term: str, rank: int) -> list[_Label]:
    before, dots, after = term.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


def _sizes(factors: Sequence[_Factor]) -> dict[_Label, Size]:
    sizes: dict[_Label, Size] = {}
    for tensor, labels in factors:
        own: dict[_Label, Size] = {}  # a diagonal does not broadcast
        for label, size in zip(labels, tensor.shape, strict=True):
            known = sizes.setdefault(label, size)
            stretches = is_one(known) or is_one(size)
            if not same_size(own.setdefault(label, size), size) or not (stretches or same_size(known, size)):
                shapes = " and ".join(show_shape(factor.tensor.shape) for factor in factors)
                axis = repr(label) if isinstance(label, str) else "an axis of '...'"
                raise DefinitionError(f"in einsum of the shapes {shapes}, {axis} is both {known} and {size}.")
            sizes[label] = known if is_one(size) else size
    return sizes


def _contract(factors: Sequence[_Factor], kept: Sequence[_Label], dtype: DType, name: str) -> Tensor:
    sizes, working = _sizes(factors), working_type(dtype)
    steps = {label: ReduceAxis(size, str(label)) for label, size in sizes.items() if label not in kept}

    def element(*i: Expr) -> Expr:
        index = dict(zip(kept, i, strict=True)) | steps
        reads = [
            x[
                [
                    0 if is_one(n) and not is_one(sizes[a]) else index[a]
                    for a, n in zip(axes, x.shape, strict=True)
                ]
            ]
            for x, axes in factors
        ]
        value = functools.reduce(Expr.__mul__, [read.astype(working) for read in reads])
        return reductions.sum(value, list(steps.values()), working) if steps else value

    return Compute([sizes[label] for label in kept], element, name, dtype)
