"""What an object is, in words that mean the same in another process, where its identity means nothing."""

from __future__ import annotations

import enum
import functools
import hashlib
import re
import struct
import sys
import types
from typing import Any

import numpy as np

from tensorlang.ir import plain
from tensorlang.ir.types import DType
from tensorlang.lang.quantized import stored_array
from tensorlang.lang.tensor import Constant
from tensorlang.tracing.state import kinds
from tensorlang.tracing.state.read_set import Decorated, elements

_HOMES = ("numpy", "scipy.special", "tensorlang", "tensorlang.ops")  # of what does not name its module
_DESCRIPTORS = (
    *(types.MemberDescriptorType, types.GetSetDescriptorType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
)
_CODE_PARTS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_qualname"),
    *("co_filename", "co_firstlineno", "co_linetable"),  # which the messages of errors show
)


class NotPortable(ValueError):
    """Another process could not tell whether it has the same object."""


def of_value(value: Any) -> str:
    """An atom, a dtype, an object of a library, or a tuple or a frozenset of those."""
    kind = type(value)
    if kind is tuple:
        return f"({','.join(map(of_value, value))})"
    if kind is frozenset:
        return f"{{{','.join(sorted(map(of_value, value)))}}}"
    if kind is int:
        return hex(value)  # of any length
    if kind is float:
        return f"float {struct.pack('d', value).hex()}"
    if kind is complex or (kinds.is_atom(value) and issubclass(kind, np.generic)):
        return f"{_name(kind)} {np.asarray(value).dtype.str} {np.asarray(value).tobytes().hex()}"
    if kind is types.CodeType:
        text = of_value(tuple(getattr(value, part) for part in _CODE_PARTS))
        return hashlib.sha256(text.encode()).hexdigest()
    if kind is slice:
        return f"slice{of_value((value.start, value.stop, value.step))}"
    if kinds.is_atom(value):
        return ascii(value)
    if issubclass(kind, np.dtype) and not value.metadata:
        return f"{value!a} {value.str}"
    if kind is DType:
        return plain.dump(value).text
    if issubclass(kind, enum.Enum) and kinds.is_pure(kind):
        return f"{_name(kind)}.{value.name}"
    if kinds.is_pure(value):
        return _of_library_object(value)
    raise NotPortable


def of_array(array: Any, with_elements: bool) -> str:
    layout = of_value((type(array), array.shape, array.dtype))
    if not with_elements:
        return layout
    return f"{layout} {stored_array(array).strides} {hashlib.sha256(elements(array)).hexdigest()}"


def of_object(value: Any) -> str:
    """All of it but the parts that a read set captures. The cases are those of `ReadSet._look_into`."""
    kind = type(value)
    if kind is Constant:
        return f"{of_value((value.name, value.dtype))} {of_array(constant_data(value), True)}"
    if kind in (*kinds.CONTAINERS, *kinds.WRAPPERS, types.CellType) or issubclass(kind, Decorated):
        return kind.__name__
    if kind is types.BuiltinFunctionType and not isinstance(value.__self__, types.ModuleType | None):
        return f"method {value.__name__}"
    if issubclass(kind, types.ModuleType):
        return f"module {_versioned(vars(value)['__name__'])}"
    if kinds.is_atom(value) or kinds.is_pure(value):
        return of_value(value)
    if kind is types.FunctionType and not kinds.is_pure_module(kinds.module_of(value)):
        return of_value((value.__code__, value.__name__, value.__qualname__, value.__module__))
    if issubclass(kind, type) and (kinds.is_transparent(value) or issubclass(value, BaseException)):
        names = value.__name__, value.__qualname__, tuple(vars(value))
        return f"class {of_value(names)} {[_of_hook(hook) for hook in hooks(value).values()]}"
    if kinds.is_transparent(kind) and not issubclass(kind, type):
        own = [base.__repr__(value) for base in (int, float, str, bytes) if issubclass(kind, base)]
        return f"instance {own!a}"
    raise NotPortable


def constant_data(constant: Constant) -> Any:
    return constant.buffer.source.array  # type: ignore[union-attr]


def hooks(kind: type) -> dict[str, Any]:
    """Python and NumPy look these members up, where no line names them."""
    return {name: x for name, x in vars(kind).items() if name.startswith("__") and name.endswith("__")}


def _of_hook(hook: Any) -> str:
    """A function of Python's that has not run does not count, and one that has run is captured."""
    inner = hook.__func__ if type(hook) in (staticmethod, classmethod) else hook
    if type(inner) is types.FunctionType:
        return of_value(inner) if kinds.is_pure_module(kinds.module_of(inner)) else "function"
    if kinds.is_atom(inner) or callable(inner):
        return of_value(inner)
    return type(inner).__name__


def _of_library_object(value: Any) -> str:
    kind = type(value)
    if kind is object:
        return "object"
    if kind in _DESCRIPTORS:
        return f"{kind.__name__} {value.__qualname__}"
    if kind.__name__ == "_tuplegetter":
        return f"field {value.__reduce__()[1][0]}"
    if kind in (np.finfo, np.iinfo):
        return f"{kind.__name__} {value.dtype}"
    if kind is re.Pattern:
        return f"pattern {value.pattern!a} {value.flags}"
    return _name(value)


def _name(value: Any) -> str:
    """One that leads back to this very object, which so holds nothing of the user's."""
    if value is hash or value is id:  # their answers last as long as the process
        raise NotPortable
    path = str(getattr(value, "__qualname__", None) or getattr(value, "__name__", ""))
    own = str(getattr(value, "__module__", ""))
    if isinstance(value, type) and own == "builtins" and kinds.is_native(value):
        return path
    for module in filter(kinds.is_pure_module, (own, *_HOMES)):
        for name in {path, getattr(value, "__name__", "")}:
            if functools.reduce(_member, name.split("."), sys.modules.get(module)) is value:
                return f"{_versioned(module)} {path}"
    raise NotPortable


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)


def _versioned(module: str) -> str:
    package = sys.modules.get(module.partition(".")[0]) if kinds.is_pure_module(module) else None
    return f"{module} {_member(package, '__version__')}"
