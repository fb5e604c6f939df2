"""Vectors of 64-bit integers are divided by way of floats, and every quotient is exact."""

import numpy as np
import pytest

import tensorlang as tl


def of_every_length(random, count, dtype):
    values = random.integers(0, 1 << 64, count, "u8").view(dtype) >> random.integers(0, 64, count).astype(
        dtype
    )
    return np.concatenate([values, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max] * 8, dtype)])


def near_multiples(values, divisors):
    with np.errstate(all="ignore"):
        whole = values // divisors * divisors
    return np.concatenate([values, whole - 1, whole, whole + 1])


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_by_data(dtype):
    A, B = tl.Placeholder(("N",), dtype), tl.Placeholder(("N",), dtype)
    kernel, random = tl.build([A // B, A % B], [A, B]), np.random.default_rng(0)
    b = random.permutation(of_every_length(random, 50_000, dtype))
    a, b = near_multiples(of_every_length(random, 50_000, dtype), b), np.tile(b, 4)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(kernel(a, b), np.divmod(a, b))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_by_constants(dtype):
    A, divisors = tl.Placeholder(("N",), dtype), [3, 49, 86_400, 10**15 + 37, 2**62 + 1]
    kernel = tl.build([A // each for each in divisors], [A])
    values = np.sort(
        of_every_length(np.random.default_rng(0), 20_000, dtype)
    )  # so some vectors are all short
    a = np.concatenate([near_multiples(values, each) for each in divisors])
    np.testing.assert_array_equal(kernel(a), [a // each for each in divisors])
