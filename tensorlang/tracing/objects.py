"""Objects as arguments, such as `self`, a dataclass or a function.

An instance of the user's own class is opened into a dict of its attributes, so its arrays are arguments like
any others. The function gets a twin with tracers in it, and what it assigns there is carried back. Any other
object is held: it stays as it is, and is state that the function reads.
"""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import numpy as np

from tensorlang.errors import ArgumentError
from tensorlang.graph.value import GraphValue
from tensorlang.lang.expression import Expr
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.tracing.control import syntax
from tensorlang.tracing.operands import is_numeric
from tensorlang.tracing.pytree import is_static, rebuilt
from tensorlang.tracing.refusals import refusal
from tensorlang.tracing.stand_ins import is_users_class
from tensorlang.tracing.state import kinds
from tensorlang.tracing.state.read_set import MISSING, attribute, slots_of
from tensorlang.tracing.traced_call import TracedCall

_PLAIN = {float, complex, int, bool, str, type(None), QuantizedArray}


class _Mark(enum.Enum):
    """The key that tells each of our dicts from the user's."""

    CLASS = "class"  # beside an object's attributes
    NUMBER = "number"  # of an object. It stands alone for one that was opened already.
    HELD = "held"

    __hash__ = object.__hash__


# To the read set it is one of the user's objects, so an attribute of it counts only once a line names it.
_Holder: type = type("Holder", (), {"__module__": "arguments"})


class _Opener:
    """It numbers the objects in the order in which it meets them."""

    def __init__(self, module: str, names: Collection[str] | None) -> None:
        self._module, self._names = module, names
        self.objects: list[Any] = []
        self.fields: list[dict[Any, Any]] = []
        self.held: list[tuple[str | None, Any]] = []  # each with the attribute that leads to it
        self.marks: dict[int, dict[Any, Any]] = {}

    def opened(self, value: Any, within: str | None = None) -> Any:
        """A container with no object in it stays that very container."""
        kind = type(value)
        if kind in _PLAIN or issubclass(kind, GraphValue | Expr):
            return value
        if issubclass(kind, np.ndarray | np.generic):
            if within is None or (
                (kind is np.ndarray or issubclass(kind, np.generic)) and _is_data(value.dtype)
            ):
                return value
        elif id(value) in self.marks:
            return self.marks[id(value)]
        elif kind is dict or (isinstance(value, tuple | list) and not getattr(value, "__dict__", None)):
            return _mapped(value, lambda item: self.opened(item, within))
        elif is_static(value) or hasattr(kind, "__dlpack__"):
            return value
        elif can_open(kind, self._module):
            self.marks[id(value)] = {_Mark.NUMBER: len(self.objects)}
            self.fields.append(fields := {_Mark.NUMBER: len(self.objects), _Mark.CLASS: kind})
            self.objects.append(value)
            fields.update(self.attributes(value))
            return fields
        return self.other(value, within)

    def attributes(self, value: Any) -> dict[Any, Any]:
        own = attributes_of(value)
        names = own if self._names is None else [name for name in own if name in self._names]
        return {name: self.opened(own[name], name) for name in names}

    def other(self, value: Any, within: str | None) -> Any:
        self.held.append((within, value))
        return {_Mark.HELD: len(self.held) - 1}


class _Reopener(_Opener):
    """For what a function returns and assigns. What it cannot open is for the trace to refuse."""

    def other(self, value: Any, within: str | None) -> Any:
        return value


class _Closer:
    """It makes objects of dicts again. `known` are those that a number may stand for."""

    def __init__(self, held: Iterable[Any], known: Iterable[Any] = ()) -> None:
        self.held, self.objects = list(held), dict(enumerate(known))
        self.copies: list[tuple[Any, Any, list[Any]]] = []  # each container, its copy, and the items of that

    def make(self, nesting: Any) -> list[dict[Any, Any]]:
        """The further objects in it, which may hold each other. Returns their fields."""
        new = [fields for fields in _fields_in(nesting) if fields[_Mark.NUMBER] not in self.objects]
        for fields in new:
            kind = fields[_Mark.CLASS]
            self.objects[fields[_Mark.NUMBER]] = (
                kind() if kind is types.SimpleNamespace else object.__new__(kind)
            )
        for fields in new:
            self.fill(fields, fields)
        return new

    def closed(self, value: Any) -> Any:
        if type(value) is dict and _Mark.NUMBER in value:
            return self.objects[value[_Mark.NUMBER]]
        if type(value) is dict and _Mark.HELD in value:
            return self.held[value[_Mark.HELD]]
        if type(value) is not dict and not issubclass(type(value), tuple | list):
            return value
        if (copy := _mapped(value, self.closed)) is not value:
            self.copies.append((value, copy, _items(copy)))
        return copy

    def fill(self, fields: dict[Any, Any], names: Iterable[Any]) -> None:
        target = self.objects[fields[_Mark.NUMBER]]
        slots = _slots(type(target))
        for name in (each for each in names if type(each) is not _Mark):
            if name not in fields:
                object.__delattr__(target, name)
            elif name in slots:
                object.__setattr__(target, name, self.closed(fields[name]))
            else:
                vars(target)[name] = self.closed(fields[name])


class OpenedCall:
    """The arguments of one call. With `names`, only those attributes are taken."""

    def __init__(self, function: Any, arguments: tuple[Any, ...], names: Collection[str] | None) -> None:
        self._function, self._module = function, str(getattr(function, "__module__", ""))
        self._opener = opener = _Opener(self._module, names)
        self.given, self.named = opener.opened(arguments[:-1]), opener.opened(arguments[-1])
        self._names, self._before = names, [dict(each) for each in opener.fields]

    def suits(self, used: Iterable[str], state: Collection[int]) -> bool:
        """Whether a trace can serve it that used those attributes, and read those objects from outside."""
        has_all = self._names is None or all(name in self._names for name in used)
        return has_all and not any(id(each) in state for each in self._opener.objects)

    @property
    def held(self) -> Hashable:
        """Each by its identity. The guard of a trace keeps them alive."""
        return tuple(
            (id(x.__func__), id(x.__self__)) if type(x) is types.MethodType else id(x)
            for _, x in self._opener.held
        )

    def used_by(self, traced: TracedCall) -> set[str] | None:
        """The attributes that a trace of this call has used, or None if it may have used all."""
        results, opener = traced.results, self._opener
        if results.written and not traced.reads.captures.keys().isdisjoint(map(id, opener.objects)):
            raise ArgumentError(
                f"{traced.call.name} assigns to an argument that it also reads from outside. Use it one way."
            )
        made = _fields_in([results.returned, list(results.written.values())])
        has_new = any(fields[_Mark.NUMBER] >= len(opener.objects) for fields in made)  # perhaps a copy
        return None if has_new else traced.reads.attribute_names

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """It takes the opened arguments."""
        held = []
        for name, value in self._opener.held:
            if name is not None:
                vars(holder := _Holder())[name] = value
            held.append((name, value if name is None else holder))
        function = functools.partial(_on_twins, self._function, self._module, tuple(held))
        return functools.update_wrapper(function, self._function, updated=())

    def finished(self, result: Any) -> Any:
        opener = self._opener
        closer = _Closer([value for _, value in opener.held], opener.objects)
        changes = [
            (fields, [x for x in before | fields if fields.get(x, MISSING) is not before.get(x, MISSING)])
            for fields, before in zip(opener.fields, self._before, strict=True)
        ]
        closer.make([result, *(fields.get(name) for fields, names in changes for name in names)])
        for fields, names in changes:
            closer.fill(fields, names)
        return closer.closed(result)


def _on_twins(function: Any, module: str, held: Any, /, *given: Any, **named: Any) -> Any:
    closer = _Closer(value if name is None else vars(value)[name] for name, value in held)
    fields = closer.make((given, named))
    given, named = closer.closed(given), closer.closed(named)
    before = list(map(attributes_of, twins := list(closer.objects.values())))
    result = syntax.call(function)(*given, **named)
    if any(list(map(id, _items(copy))) != list(map(id, items)) for _, copy, items in closer.copies):
        raise refusal("a jitted function cannot change a list or a dict of objects. Assign a new one.")
    opener = _Reopener(module, None)
    opener.objects = list(twins)
    opener.marks = {id(twin): {_Mark.NUMBER: n} for n, twin in enumerate(twins)}
    opener.marks |= {id(value): {_Mark.HELD: n} for n, value in enumerate(closer.held)}
    for twin, own, old in zip(twins, fields, before, strict=True):
        new = attributes_of(twin)
        for name in old.keys() - new.keys():
            del own[name]
        own.update({name: opener.opened(x) for name, x in new.items() if x is not old.get(name, MISSING)})
    return opener.opened(result)


def with_attributes(kind: type, attributes: dict[str, Any]) -> Any:
    """An instance of a class that can be opened. Its constructor does not run."""
    closer = _Closer(())
    closer.make({_Mark.NUMBER: 0, _Mark.CLASS: kind, **attributes})
    return closer.objects[0]


def _fields_in(value: Any) -> list[dict[Any, Any]]:
    if type(value) is not dict and not issubclass(type(value), tuple | list):
        return []
    own = [value] if type(value) is dict and _Mark.CLASS in value else []
    return own + [fields for item in _items(value) for fields in _fields_in(item)]


def _items(container: Any) -> list[Any]:
    return list(container.values() if type(container) is dict else container)


def _mapped(container: Any, change: Callable[[Any], Any]) -> Any:
    old = _items(container)
    new = list(map(change, old))
    if all(a is b for a, b in zip(old, new, strict=True)):
        return container
    return dict(zip(container, new, strict=True)) if type(container) is dict else rebuilt(container, new)


def attributes_of(value: Any) -> dict[str, Any]:
    own = dict(getattr(value, "__dict__", ())) if type(value).__dictoffset__ else {}
    return own | {name: x for name in _slots(type(value)) if (x := attribute(value, name)) is not MISSING}


_slots: Callable[[type], list[str]] = functools.lru_cache(1 << 8)(slots_of)
_is_data = functools.lru_cache(1 << 8)(lambda dtype: is_numeric(dtype) or dtype.name == "bfloat16")


def _is_openable(kind: type, module: str) -> bool:
    if kind is types.SimpleNamespace:
        return True
    is_plain = all(
        base is object or not kinds.is_native(base) or base.__name__ == "Generic" for base in kind.__mro__
    )
    if is_plain and not issubclass(kind, enum.Enum) and is_users_class(kind, module):
        if hasattr(kind, "__del__"):
            raise ArgumentError(
                f"tl.jit cannot take a {kind.__name__}, since it has a __del__. Pass its parts."
            )
        return True
    return False


can_open: Callable[[type, str], bool] = functools.lru_cache(1 << 8)(_is_openable)
