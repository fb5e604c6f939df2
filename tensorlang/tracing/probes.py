"""The types of a NumPy call's results, from running it on made-up arrays.

That is a guess wherever they depend on data in a way that these arrays do not show. So each call checks it,
and a wrong one is traced again with a correction.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlang.graph.node import Node
from tensorlang.graph.numpy_step import leaves_of
from tensorlang.ir.expr import Var
from tensorlang.lang.expression import Expr, public_size
from tensorlang.ops.sizes import Size, product, size, size_node
from tensorlang.reference.sizes import size_at
from tensorlang.tracing.pytree import tree_map

_UNKNOWN_SIZES = (7, 12, 2)  # tried for a Dim that data gives
_OF_SHAPES_ALONE = ("numpy.fft", "numpy.linalg", "numpy.sort", "numpy.argsort", "scipy.fft", "scipy.linalg")


class Leaf(NamedTuple):
    kind: type
    dtype: np.dtype[Any]
    shape: tuple[Size | None, ...]  # None where it depends on data
    is_contiguous: bool = True
    shares: tuple[int, ...] = ()  # the operands whose memory it is


class Probed(NamedTuple):
    nesting: Any  # of the result, around Nones
    leaves: list[Leaf]


def _made_up(shape: tuple[int, ...], dtype: np.dtype[Any], variant: int) -> Any:
    """The first are rising, or positive definite. The later ones hold zeros and repeats."""
    count = math.prod(shape)
    if dtype.kind in "biu":
        patterns = [[1], [0, 0, 2, 1, 0], [0]] if shape else [[1], [2], [0]]
        values = np.resize(np.array(patterns[variant]).astype(dtype), count)
        values = (
            np.arange(count).astype(dtype) if variant == 0 and count > 1 and dtype.kind != "b" else values
        )
    elif variant == 1:
        values = np.resize(np.array([0, 0, 1, 0.5, 0] if shape else [0.25], dtype), count)
    else:
        values = ((np.arange(count) + 1) / (count + 1)).astype(dtype)
    array = values.reshape(shape)
    if variant != 1 and dtype.kind in "fc" and len(shape) > 1 and shape[-1] == shape[-2]:
        array = (array + array.mT) / (2 * max(shape[-1], 1)) + np.eye(shape[-1], dtype=dtype)
    return array


@functools.lru_cache(1 << 9)
def _run(call: str, module: str, operands: tuple[Any, ...], written: int | None, variant: int) -> Probed:
    """An operand is its value, or else its shape, its dtype and whether it is a Python number."""
    values = []
    for n, operand in enumerate(operands):
        if type(operand) is not tuple:
            values.append(operand)
            continue
        shape, dtype, is_weak, data = operand
        array = (
            _made_up(shape, dtype, variant)
            if data is None
            else np.frombuffer(data, dtype).reshape(shape).copy()
        )
        array.flags.writeable = n == written
        values.append(array.item() if is_weak else array if shape or n == written else array[()])
    root = module.partition(".")[0]
    scope = {"numpy": np, "inf": math.inf, "nan": math.nan, root: importlib.import_module(root), "x": values}
    watcher = sys.gettrace()
    sys.settrace(None)  # what the library reads and imports is not the user's state
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            result = eval(call.format(*(f"x[{n}]" for n in range(len(values)))), scope)
    finally:
        sys.settrace(watcher)

    def leaf(x: Any) -> Leaf:
        array = np.asarray(x)
        shares = [
            n for n, y in enumerate(values) if isinstance(y, np.ndarray) and np.may_share_memory(array, y)
        ]
        return Leaf(type(x), array.dtype, array.shape, array.flags.c_contiguous, tuple(shares))

    return Probed(tree_map(result, lambda *_: None), list(map(leaf, leaves_of(result))))


def probe(
    call: str, module: str, operands: Sequence[Any], written: int | None, example: Mapping[Var, int]
) -> Probed:
    """It raises what NumPy does, if NumPy takes none of the made-up arrays."""
    own = [n for x in operands for n in ([x.node] if isinstance(x, Expr) else x.type.sizes)]
    sizes = list(dict.fromkeys(n for n in own if n.variables))
    dims = sorted({var for each in sizes for var in each.variables}, key=lambda var: var.name)
    bindings = [
        {var: example[var] + turn * (2 * n + 3) if var in example else unknown for n, var in enumerate(dims)}
        for turn, unknown in enumerate(
            _UNKNOWN_SIZES[: 3 if set(dims) - example.keys() else 2 if dims else 1]
        )
    ]
    has_integer = any(isinstance(x, Node) and not x.shape and x.type.element.is_integer for x in operands)
    wanted = 1 if call.startswith(_OF_SHAPES_ALONE) and not has_integer else 2
    runs: list[tuple[dict[Var, int], Probed]] = []
    errors: list[Exception] = []
    for binding in bindings:
        described = tuple(_described(x, binding) for x in operands)
        results = _successes(functools.partial(_run, call, module, described, written), errors)
        runs += [(binding, each) for each in itertools.islice(results, 1 if runs else wanted)]
        if not runs and set(dims) <= example.keys():
            break
    if not runs:
        raise errors[0]
    first = runs[0][1]
    alike = [(at, run.leaves) for at, run in runs if _ranks(run) == _ranks(first)]
    is_ambiguous = len(set(dims) - example.keys()) > 1  # they have had equal values

    def general(n: int, axis: int) -> Size | None:
        found = [(at, leaves[n].shape[axis]) for at, leaves in alike]
        formulas = [] if dims and all(at is found[0][0] for at, _ in found) else [found[0][1]]
        formulas += [] if is_ambiguous else _formulas(list(map(public_size, sizes)))
        return next(
            (size(f) for f in formulas if all(size_at(size_node(f), at) == n for at, n in found)), None
        )

    shapes = [tuple(general(n, axis) for axis in range(len(x.shape))) for n, x in enumerate(first.leaves)]
    return Probed(
        first.nesting, [x._replace(shape=shape) for x, shape in zip(first.leaves, shapes, strict=True)]
    )


def _successes(run: Callable[[int], Probed], errors: list[Exception]) -> Iterator[Probed]:
    for variant in range(3):
        try:
            yield run(variant)
        except Exception as error:
            errors.append(error)


def _ranks(probed: Probed) -> list[int]:
    return [len(leaf.shape) for leaf in probed.leaves]


def _described(operand: Any, sizes: Mapping[Var, int]) -> Any:
    if isinstance(operand, Expr):
        return size_at(operand.node, sizes)
    shape = tuple(size_at(each, sizes) for each in operand.type.sizes)
    return (
        shape,
        operand.dtype,
        operand.type.weak,
        operand.array.tobytes() if operand.op == "constant" else None,
    )


def _formulas(sizes: Sequence[Size]) -> list[Size]:
    """What the sizes of NumPy's results usually are."""
    near = [x for n in sizes for x in (n - 1, n + 1, n // 2 + 1, 2 * n - 2, 2 * n - 1)]
    pairs = [x for a, b in itertools.combinations(sizes, 2) for x in (a + b, a + b - 1)]
    return [*sizes, *near, *pairs, product(sizes)] if sizes else []
