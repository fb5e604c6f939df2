"""Which objects can be looked into, which never change, and which may do anything."""

from __future__ import annotations

import collections
import functools
import operator
import re
import types
from typing import Any

import numpy as np

from tensorlang.lang.quantized import QuantizedArray

CONTAINERS = (dict, types.MappingProxyType, list, tuple, set, frozenset, collections.deque)
ARRAYS = (np.ndarray, np.memmap, QuantizedArray)
# With the attributes that they are made of, in the order of their constructors' parameters.
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    functools.partial: ("func", "args", "keywords"),
}

_ATOMS = {bool, int, float, complex, str, bytes, range, type(None), type(...), types.CodeType}
_INERT = (
    *(np.dtype, np.ufunc, re.Pattern, operator.itemgetter, types.GenericAlias, types.UnionType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    type(collections.namedtuple("_Pair", "first").first),  # type: ignore[attr-defined]
)
_TRANSPARENT = {
    *(object, int, float, str, bytes, types.SimpleNamespace, *CONTAINERS),
    *(collections.OrderedDict, collections.defaultdict),
}
_PURE_PACKAGES = {
    *("tensorlang", "numpy", "ml_dtypes", "builtins", "math", "cmath", "operator", "itertools", "abc"),
    *("copy", "typing", "types", "_operator", "_functools", "_collections", "_abc", "_bisect", "_heapq"),
}
_PURE_IN_SCIPY = tuple(
    f"scipy.{name}"
    for name in (
        "linalg",
        "fft",
        "special",
        "signal",
        "ndimage",
        "spatial.distance",
        "integrate._quadrature",
        "_lib",
    )
)
_IMPURE_BUILTINS = {"print", "input", "open", "eval", "exec", "globals", "breakpoint", "__import__"}
_IMPURE_IN_NUMPY = re.compile(r"load.*|save.*|.*fromtxt|fromfile|memmap|[gs]et(err|_printoptions)|datetime64")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_atom(value: object) -> bool:
    """Whether it is all in its value."""
    kind = type(value)
    if type(value) is slice:
        return all(map(is_atom, (value.start, value.stop, value.step)))
    return kind in _ATOMS or (issubclass(kind, np.generic) and kind is not np.void)


def is_float(value: object) -> bool:
    return type(value) is float or issubclass(type(value), np.floating)


def module_of(value: Any) -> str:
    """Where its code is from, whatever `functools.wraps` made it say."""
    return str(value.__globals__.get("__name__") if type(value) is types.FunctionType else value.__module__)


@functools.lru_cache(1 << 10)
def is_pure_module(name: str | None) -> bool:
    """Whether its functions answer from their arguments alone, so that nobody need watch them run."""
    if str(name).startswith(_PURE_IN_SCIPY):
        return True
    return str(name).partition(".")[0] in _PURE_PACKAGES and not str(name).startswith("numpy.random")


def is_array_function(value: Any) -> bool:
    """Whether it is one of NumPy's or SciPy's that answer from their arguments alone."""
    kind = type(value)
    is_function = kind in (types.FunctionType, types.BuiltinFunctionType, type(np.sum))
    if not is_function and not (kind.__name__ == "_Function" and "uarray" in kind.__module__):  # scipy.fft's
        return False
    module = str(value.__module__)
    return module.partition(".")[0] in ("numpy", "scipy") and is_pure_module(module)


def is_native(kind: type) -> bool:
    has_own_layout = isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
    return has_own_layout or kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE


def is_transparent(kind: type) -> bool:
    """Whether an instance holds nothing but its attributes and its items."""
    return all(base in _TRANSPARENT for base in kind.__mro__ if is_native(base))


def is_pure(value: Any) -> bool:
    """Whether a library's function, class or other object is the same at every use, and changes nothing."""
    kind = type(value)
    if (
        kind is object
        or issubclass(kind, _INERT)
        or str(kind.__module__).startswith(("tensorlang.", "typing"))
    ):
        return True
    if is_array_function(value) and value.__module__.startswith("scipy"):
        return True
    if kind.__module__ == "numpy" and kind.__name__ in ("finfo", "iinfo"):
        return True
    if not issubclass(kind, type | types.FunctionType | types.BuiltinFunctionType | type(np.sum)):
        return False
    if issubclass(kind, type) and value.__module__ == "builtins":  # as a class that `exec` made says too
        return is_native(value)
    module, name = module_of(value), value.__name__
    if module.startswith("numpy"):
        return is_pure_module(module) and not _IMPURE_IN_NUMPY.fullmatch(name)
    is_container = issubclass(kind, type) and (value in _TRANSPARENT or value in WRAPPERS)
    return is_container or (is_pure_module(module) and name not in _IMPURE_BUILTINS)
