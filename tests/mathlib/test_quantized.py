"""Quantized types in Placeholders, Computes, kernels and the evaluator."""

import math

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.runtime.host import resolve_target
from tests.mathlib import kernels, truth
from tests.mathlib.kernels import on_each_target

TYPES = [tl.qint8(0.1, -7), tl.quint8(0.5, 131), tl.qint8(3e-3, 127), tl.quint8(7.0, 0)]


def both(formulas, *arrays, **options):
    return kernels.compute(formulas, *arrays, **options), kernels.evaluate(formulas, *arrays)


@on_each_target
@pytest.mark.parametrize("source", ["float32", "float64", "float16", "int32"])
def test_quantizing_rounds_to_even_and_saturates(source, target):
    halves = np.concatenate([np.arange(-600, 600) * (dtype.scale / 2) for dtype in TYPES])
    extremes = [2**31 - 1, -(2**31)] if source == "int32" else truth.special_values(source)
    x = np.concatenate([halves, extremes]).astype(source)
    for results in both([lambda x, q=q: x.astype(q) for q in TYPES], x, target=target):
        for found, dtype in zip(results, TYPES, strict=True):
            assert found.dtype == dtype
            truth.assert_same_bits(
                found.data, truth.quantize(x.astype(np.promote_types(source, "f4")), dtype)
            )


@on_each_target
@pytest.mark.parametrize("dtype", TYPES[:2], ids=str)
def test_in_arithmetic_an_element_is_its_real_value(dtype, target):
    q = truth.every_code(dtype)
    real = truth.dequantize(q)
    formulas = [
        lambda q: q * 2 + q,
        lambda q: q > 1,
        lambda q: q.astype("int16"),
        lambda q: q.view(dtype.numpy),
        lambda q: q.astype(TYPES[2]).view("int8"),
        lambda q: tl.where(q < 0, 0, q).astype(dtype).view(dtype.numpy),
    ]
    raw_relu = np.maximum(q.data, dtype.zero_point)
    wanted = [
        real * 2 + real,
        real > 1,
        real.astype(np.int16),
        q.data,
        truth.quantize(real, TYPES[2]),
        raw_relu,
    ]
    for results in both(formulas, q, target=target):
        for found, expected in zip(results, wanted, strict=True):
            truth.assert_same_bits(found, expected)


def test_constants_padding_and_sums():
    dtype = tl.qint8(0.25, 3)
    weights = tl.QuantizedArray(np.array([7, -1, 11], np.int8), dtype)  # 1, -1 and 2
    X, W, k = tl.Placeholder("N", dtype), tl.Constant(weights), tl.ReduceAxis(3)
    Padded = tl.pad(X, 1)
    Y = tl.Compute("N", lambda i: tl.sum(Padded[i + k] * W[k], k), dtype=dtype)
    x = tl.QuantizedArray(np.arange(-20, 20, dtype=np.int8), dtype)
    wanted = truth.quantize(np.correlate(truth.dequantize(x), np.float32([1, -1, 2]), "same"), dtype)
    kernel, out = (
        tl.build(Y, [X]),
        tl.QuantizedArray(np.empty(40, np.int8), dtype),
    )
    assert kernel(x, out=out) is out
    for found in (out, kernel(x), tl.evaluate(Y, {X: x})):
        assert (found.dtype, found.shape, found.data.tolist()) == (dtype, (40,), wanted.tolist())


@on_each_target
@pytest.mark.parametrize("lanes", [16, 32, 48, 64])
def test_a_table_of_256_bytes_is_looked_up_in_registers(lanes, target):
    rng = np.random.default_rng(12)
    table, x = rng.permutation(256).astype(np.uint8), np.resize(rng.permutation(256), 777).astype(np.uint8)
    Table = tl.Constant(table)
    kernel = kernels.build([lambda code: Table[code]], [np.uint8], target, lanes)
    truth.assert_same_bits(kernel(x), table[x])
    is_shuffled = any(name in kernel.assembly for name in ("pshufb", "vpermi2b", "vpermt2b"))
    assert is_shuffled == ("ssse3" in resolve_target(target).features)


@pytest.mark.parametrize("make", [tl.qint8, tl.quint8])
def test_bad_parameters_are_refused(make):
    for scale in (0, -1.0, math.inf, math.nan, 1e-50, 1e39, 10**400, "1", None, 1j):
        with pytest.raises(tl.DefinitionError, match=f"scale of {make.__name__} .* positive and finite"):
            make(scale, 0)
    for zero_point in (-129, 256, 128 if make is tl.qint8 else -1, 1.5, None):
        with pytest.raises(
            tl.DefinitionError, match=f"zero point of {make.__name__} must be an integer from"
        ):
            make(1.0, zero_point)
    assert make(np.float32(0.5), np.int8(3)) == make(0.5, 3)


def test_arrays_of_the_wrong_kind_are_refused():
    dtype, raw = tl.qint8(0.5, 0), np.zeros(4, np.int8)
    with pytest.raises(tl.ArgumentError, match="must be an array of int8, found uint8"):
        tl.QuantizedArray(raw.view(np.uint8), dtype)
    with pytest.raises(tl.ArgumentError, match=r"made by tl\.qint8"):
        tl.QuantizedArray(raw, "int8")
    quantized, plain = (kernels.build([tl.negative], [each]) for each in (dtype, "int8"))
    with pytest.raises(tl.ArgumentError, match=r"must be a QuantizedArray of qint8\(0.5, 0\), found ndarray"):
        quantized(raw)
    with pytest.raises(tl.ArgumentError, match=r"qint8\(0.5, 0\), found qint8\(0.5, 1\)"):
        quantized(tl.QuantizedArray(raw, tl.qint8(0.5, 1)))
    with pytest.raises(tl.ArgumentError, match="must have dtype int8, found qint8"):
        plain(tl.QuantizedArray(raw, dtype))
