"""Random numbers that are a pure function of a seed and some counters, such as a Compute's indices.

Given elements, each function returns an element. Given arrays, Tensors or graph values, it broadcasts them
as an operator of `tl.ops` does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlang.errors import user_facing
from tensorlang.ir.types import UINT64
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import WholeArray, are_whole
from tensorlang.lang.functions import element_function

__all__ = ["bits", "normal", "uniform"]


@user_facing
def uniform(seed: Any, *counters: Any, dtype: DTypeLike = "float32") -> Any:
    """Uniform in [0, 1).

    >>> tl.evaluate(tl.Compute((3,), lambda i: tl.random.uniform(7, i))).round(2)
    array([0.74, 0.31, 0.07], dtype=float32)
    """
    return _drawn("random_uniform", seed, counters, dtype)


@user_facing
def normal(seed: Any, *counters: Any, dtype: DTypeLike = "float32") -> Any:
    """Normal, with mean 0 and variance 1.

    >>> tl.evaluate(tl.Compute((3,), lambda i: tl.random.normal(7, i))).round(2)
    array([-0.22, -1.26,  0.67], dtype=float32)
    """
    return _drawn("random_normal", seed, counters, dtype)


@user_facing
def bits(seed: Any, *counters: Any, dtype: DTypeLike = "uint32") -> Any:
    """An integer whose every bit is random. As a uint64 it is the seed of a further stream.

    >>> tl.evaluate(tl.Compute((5,), lambda i: tl.random.bits(7, i) % 6 + 1))
    array([1, 2, 6, 1, 1], dtype=uint32)
    """
    return _drawn("random_bits", seed, counters, dtype)


def _drawn(name: str, key: Any, counters: tuple[Any, ...], dtype: DTypeLike) -> Any:
    """Each counter but the last turns the key into another."""
    *leading, last = counters or (0,)
    for counter in leading:
        key = _applied("random_bits", key, counter, UINT64)
    return _applied(name, key, last, as_dtype(dtype))


def _applied(name: str, key: Any, counter: Any, dtype: DTypeLike) -> Any:
    has_array = any(isinstance(x, WholeArray) or (type(x) is np.ndarray and x.ndim) for x in (key, counter))
    if not has_array and not are_whole((key, counter)):
        return element_function(name)(key, counter, dtype)
    from tensorlang.ops.elementwise import ELEMENTWISE  # a program of Computes never pays for this

    return ELEMENTWISE[name](key, counter, dtype=dtype)
