"""The check, before each call, that the state is still what a trace saw. It is straight-line Python.

Lists, tuples and dicts are compared by what they hold, so that a new one with the same layout will do.
Other objects are compared by identity, and then part by part.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from types import CodeType
from typing import Any, Protocol

from tensorlang.lang.quantized import QuantizedArray
from tensorlang.tracing.state import kinds
from tensorlang.tracing.state.portable import of_value
from tensorlang.tracing.state.read_set import MISSING, Capture, attribute, elements, is_table

STALE = object()  # what a guarded call returns in place of running
_BY_CONTENTS = (dict, list, tuple, *kinds.ARRAYS)


def _is_equal(value: object, old: object) -> bool:
    return type(value) is type(old) and of_value(value) == of_value(old)


def _are_equal(values: Collection[Any], old: tuple[Any, ...]) -> bool:
    return len(values) == len(old) and (
        all(map(operator.is_, values, old)) or all(map(_is_equal, values, old))
    )


def _aliasing(values: Sequence[Any]) -> list[int]:
    """For each, the first position of that very object."""
    identities = [id(each) for each in values if not kinds.is_atom(each)]
    return list(map(identities.index, identities))


@functools.lru_cache(1 << 8)
def _compiled(source: str) -> CodeType:
    return compile(source, "<guard>", "exec")


class Reads(Protocol):
    captures: dict[int, Capture]
    roots: list[Capture]


class Guard:
    """`passed` are the arrays and floats whose values do not matter, since the kernels take them."""

    def __init__(self, reads: Reads, passed: Collection[Capture], snapshots: dict[str, bytes]) -> None:
        self._reads, self._passed, self._snapshots = reads, passed, snapshots
        self._lines: list[str] = []
        self._scope: dict[str, Any] = {"__name__": __name__, "STALE": STALE, "MISSING": MISSING}
        self._scope |= {"attribute": attribute, "aliasing": _aliasing}
        self._scope |= {"is_equal": _is_equal, "are_equal": _are_equal}
        self._variables: dict[Capture, str] = {}
        self._pending: collections.deque[Capture] = collections.deque()
        for root in reads.roots:
            self._hold(root.value)
        while self._pending:
            self._check_parts(self._pending.popleft())

    def check_identities(self, leaves: Sequence[Any]) -> None:
        """The same ones among the leaves of a call, and the state's arrays and containers, are one object."""
        state = [x for x in self._variables if type(x.value) in _BY_CONTENTS and x.name]
        names = ", ".join(["*leaves", *(self._variables[x] for x in state)])
        self._stale_if(f"aliasing([{names}]) != {_aliasing([*leaves, *(x.value for x in state)])}")

    def around(
        self, run: Callable[..., Any], bound: Sequence[Any], takes_arguments: bool
    ) -> Callable[..., Any]:
        """A function of a call's leaves and arguments. `run` gets the leaves, and then `bound`."""
        extras = [self._variables[x] if isinstance(x, Capture) else self._constant(x) for x in bound]
        given = ["(*given, named)"] * takes_arguments + ["*leaves", *extras]
        source = [
            "def guarded(leaves, given, named):",
            "    try:",
            *(f"        {line}" for line in self._lines or ["pass"]),
            "    except (LookupError, ValueError):  # an item is gone, or a cell is empty",
            "        return STALE",
            f"    return {self._constant(run)}({', '.join(given)})",
        ]
        exec(_compiled("\n".join(source)), self._scope)
        guarded: Callable[..., Any] = self._scope.pop("guarded")
        return guarded

    def _constant(self, value: object) -> str:
        name = f"c{len(self._scope)}"
        self._scope[name] = value
        return name

    def _stale_if(self, condition: str) -> None:
        self._lines.append(f"if {condition}: return STALE")

    def _hold(self, value: object) -> None:
        """The parts of this very object are checked."""
        if (found := self._reads.captures.get(id(value))) and found not in self._variables:
            self._variables[found] = self._constant(value)
            self._pending.append(found)

    def _check(self, source: str, old: Any) -> None:
        found, kind = self._reads.captures.get(id(old)), type(old)
        if kinds.is_atom(old) and found not in self._passed:
            value = self._constant(old)
            self._stale_if(f"{source} is not {value} and not is_equal({source}, {value})")
        elif found in self._variables:
            self._stale_if(f"{source} is not {self._variables[found]}")
        elif found and (kind in _BY_CONTENTS or found in self._passed):
            self._variables[found] = variable = f"v{len(self._variables)}"
            self._stale_if(f"type({variable} := {source}) is not {self._constant(kind)}")
            self._pending.append(found)
        else:
            self._stale_if(f"{source} is not {self._constant(old)}")
            self._hold(old)

    def _check_parts(self, found: Capture) -> None:
        variable, value = self._variables[found], found.value
        if found.checksum is not None:
            self._check_array(found)
        if found.size is not None:
            self._stale_if(f"len({variable}) != {found.size}")
        for name, old in found.attributes.items():
            if name == "__dict__":
                self._hold(old)
            is_slot = name != "cell_contents" and not name.startswith("__")
            is_plain = old is not MISSING and not is_slot
            self._check(f"{variable}.{name}" if is_plain else f"attribute({variable}, {name!r})", old)
        if found.members is not None:
            self._check_members(found, found.members)
        for key, old in found.items.items():
            name = repr(key) if type(key) is str else self._constant(key)
            if old is MISSING:
                self._stale_if(f"{name} in {variable}")
            else:
                self._check(f"{variable}[{name}]" if type(value) is dict else f"{variable}.get({name})", old)
        for link in found.links:
            self._hold(link)

    def _check_members(self, found: Capture, members: tuple[Any, ...]) -> None:
        variable = self._variables[found]
        if is_table(found):
            self._stale_if(f"not are_equal({variable}, {self._constant(members)})")
            return
        names = [f"{variable}_{n}" for n in range(len(members))]
        self._lines.append(f"[{', '.join(names)}] = {variable}")
        for name, old in zip(names, members, strict=True):
            self._check(name, old)

    def _check_array(self, found: Capture) -> None:
        variable, array = self._variables[found], found.value
        dtype = self._constant(array.dtype)
        self._stale_if(f"{variable}.shape != {array.shape}")
        self._stale_if(f"{variable}.dtype is not {dtype} and {variable}.dtype != {dtype}")
        if found in self._passed:
            return
        if type(array) is QuantizedArray:
            variable, array = f"{variable}.data", array.data
        old = self._snapshots.get(found.name, b"")  # the guards of other sizes share it
        if len(old) != array.nbytes or not old.startswith(elements(array)):
            old = self._snapshots[found.name] = elements(array).tobytes()
        self._stale_if(f"{variable}.strides != {array.strides}")
        self._stale_if(f"not {self._constant(old)}.startswith({variable}.ravel('K'))")  # compares in place
