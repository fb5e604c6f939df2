"""The names and types of the tensors that one definition gives: a single one, or the members of a tuple."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorlang.errors import DefinitionError
from tensorlang.ir.expr import Var
from tensorlang.ir.printer import label
from tensorlang.ir.types import DType
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import as_name

Names = str | Sequence[str] | None
DTypes = DTypeLike | Sequence[DTypeLike]


class Members(NamedTuple):
    names: list[str]
    dtypes: list[DType | None]  # None is inferred
    group: Var | None  # what marks them as one tuple


def first_name(name: Names, default: str) -> str:
    """What messages call the definition."""
    return as_name(name[0] if isinstance(name, tuple | list) and name else name, default)


def members_of(count: int | None, name: Names, default: str, dtype: DTypes) -> Members:
    """`count` is None for a single tensor. One name is numbered for each member, and one type serves all."""
    title = first_name(name, default)
    if count == 0:
        raise DefinitionError(f"{label(title)} has an empty tuple, so it defines no tensor.")

    def for_each(given: Any, role: str, otherwise: list[Any]) -> list[Any]:
        if not isinstance(given, tuple | list):
            return otherwise
        if len(given) != count:
            found = "one value" if count is None else f"a tuple of {count}"
            raise DefinitionError(f"{label(title)} has {found}, but {role} is a sequence of {len(given)}.")
        return list(given)

    names = for_each(name, "name=", [f"{title}_{n}" for n in range(count)] if count else [title])
    dtypes = for_each(dtype, "dtype=", [dtype] * len(names))
    return Members(
        [as_name(each, default) for each in names],
        [None if each is None else as_dtype(each) for each in dtypes],
        Var.fresh("tuple") if count else None,
    )
