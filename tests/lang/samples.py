"""Values of each type that arithmetic most often gets wrong."""

import numpy as np
from numpy.testing import assert_array_equal

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, 0.1, 1, 2.5, 3, 300, limits.smallest_subnormal, limits.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    numbers = [limits.min, -7, -1, 0, 1, 2, 7, limits.bits, 100, limits.max - 1, limits.max]
    return np.array([n for n in numbers if n >= limits.min], dtype)


def assert_same_bits(found, expected, note=""):
    """But for a NaN's sign and payload."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert_array_equal(found, expected, strict=True, err_msg=note)
    assert_array_equal(np.signbit(found) & (found == 0), np.signbit(expected) & (found == 0), err_msg=note)
