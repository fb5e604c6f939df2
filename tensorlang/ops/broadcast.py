"""NumPy's broadcasting, in which only a size of exactly 1 stretches. A Dim never does."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeVar

from tensorlang.errors import TensorlangError
from tensorlang.ir.printer import show_shape
from tensorlang.lang.expression import Expr
from tensorlang.lang.tensor import Tensor
from tensorlang.ops.sizes import is_one, same_size

Size = TypeVar("Size", bound=int | Expr)


def broadcast_shapes(
    shapes: Sequence[Sequence[Size]], operator: str, error: type[TensorlangError]
) -> tuple[Size, ...]:
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes)):
        present = [size for size in sizes if size is not None]
        fixed = [size for size in present if not is_one(size)] or present
        if any(not same_size(size, fixed[0]) for size in fixed):
            listed = " and ".join(show_shape(shape) for shape in shapes if shape)
            raise error(f"{operator} cannot broadcast the shapes {listed}. Sizes must be equal, or 1.")
        result.append(fixed[0])
    return tuple(reversed(result))


def broadcast_read(tensor: Tensor, index: Sequence[Expr]) -> Expr:
    """The element that an index into the broadcast shape meets."""
    own = index[len(index) - tensor.ndim :]
    return tensor[[0 if is_one(size) else i for size, i in zip(tensor.shape, own, strict=True)]]


def symbolic_shape(shape: Sequence[int]) -> tuple[int | str, ...]:
    """A shape that stands for every one that broadcasts in the same way."""
    return tuple(1 if size == 1 else f"size{axis}" for axis, size in enumerate(shape, -len(shape)))
