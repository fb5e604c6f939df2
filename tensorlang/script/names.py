"""The identifiers of a script: its variables, and what it imports."""

from __future__ import annotations

import itertools
import keyword
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.types import DType
from tensorlang.mathlib.table import TABLE

_LONGEST = 24
_BUILTINS = ("abs", "globals", "int", "max", "min", "range")
_HELPERS = (
    "across_lanes",
    "address",
    "astype",
    "load",
    "muladd",
    "store",
    "bfloat16",
    "qint8",
    "quint8",
    "b64decode",
)
_OUTSIDE = frozenset({"np", "__debug__", "ArgumentError", "BoundsError", "MemoryError", *_BUILTINS})


def identifier(name: str) -> str:
    """The name itself, if Python takes it."""
    name = unicodedata.normalize("NFKC", name)
    name = name if name.isidentifier() else re.sub(r"\W+", "_", name, flags=re.A).strip("_")
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else f"t{name}"


class Names:
    def __init__(self, function: str, may_import: frozenset[str]) -> None:
        self.function = function
        self._reserved = _OUTSIDE | may_import.intersection(TABLE) | set(_HELPERS)
        self._of: dict[Var | Buffer, str] = {}
        self._live: dict[str, None] = {}  # ordered, so that leaving a scope pops its names
        self._next: dict[str, int] = {}  # no lesser number is free for that stem
        self._imports: dict[str, set[str]] = {}
        self.ever: dict[str, None] = {}  # all that have been given out
        self.borrowing: set[Var] = set()  # those that go by the name of a scalar that may change later
        self.np = "np_" if function == "np" else "np"

    def __getitem__(self, named: Var | Buffer) -> str:
        return self._of[named]

    def declare(self, named: Var | Buffer, unlike: str = "") -> str:
        self._of[named] = self.fresh(named.name, is_numbered=identifier(named.name) == unlike)
        return self._of[named]

    def share(self, named: Var, holder: Var | Buffer) -> None:
        self._of[named] = self._of[holder]
        self.borrowing.update([named] * isinstance(holder, Buffer))

    def fresh(self, wanted: str, is_numbered: bool = False) -> str:
        """With a number where it would hide another."""
        stem = identifier(wanted)[:_LONGEST]
        numbers = itertools.count(self._next.get(stem, 0 if is_numbered else 1))
        name = stem
        while (is_numbered and name == stem) or not self._is_free(name):
            number = self._next[stem] = next(numbers)
            name = f"t{number}" if stem == "t" and is_numbered else f"{stem}_{number}"
        self._live[name] = self.ever[name] = None
        return name

    def release(self, name: str) -> None:
        """The latest, which was not needed after all."""
        del self._live[name]

    def _is_free(self, name: str) -> bool:
        return name not in self._live and name not in self._reserved and name != f"{self.function}_"

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, numbers = len(self._live), self._next.copy()
        yield
        self._next = numbers
        while len(self._live) > outer:
            self._live.popitem()

    def imported(self, name: str, module: str = "tensorlang.scalars") -> str:
        """Under another name, if the kernel has taken this one."""
        if name == self.function:
            self._imports.setdefault(module, set()).add(f"{name} as {name}_")
            return f"{name}_"
        if module != "builtins":
            self._imports.setdefault(module, set()).add(name)
        return name

    def builtin(self, name: str) -> str:
        return self.imported(name, "builtins")

    def type(self, dtype: DType) -> str:
        """NumPy's, for what stores it."""
        if dtype.kind == "bfloat":
            return self.imported("bfloat16", "ml_dtypes")
        return f"{self.np}.{dtype.numpy.name}"

    def imports(self) -> Iterator[tuple[str, list[str]]]:
        return ((module, sorted(names)) for module, names in sorted(self._imports.items()))
