"""Every operator on every type, and every conversion, against NumPy's float64."""

import numpy as np
import pytest

import tensorlang as tl
from tests.mathlib import truth

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS, QUANTIZED = ("float32", "float16", "bfloat16"), ("qint8", "quint8")
TYPES = (*FLOATS, *QUANTIZED, "int32")

# The parameters of each operator, and its reference.
ON_ANY_NUMBER = {
    "clip": ((-2, 5), lambda x: np.clip(x, -2, 5)),
    **{name: ((), getattr(np, name)) for name in ("abs", "negative", "sign", "square")},
}
_ESTIMATED = ("rsqrt", "cbrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "gelu", "hardswish")
ON_REALS = {
    **{name: ((), getattr(np, name)) for name in ("rint", "ceil", "floor", "sqrt")},
    **{name: ((), truth.ESTIMATES[name][0]) for name in _ESTIMATED},
    "elu": ((1.7,), lambda x: np.where(x > 0, x, 1.7 * np.expm1(x))),
    "leaky_relu": ((0.3,), lambda x: np.where(x < 0, 0.3 * x, x)),
}
ON_BITS = {
    "count_leading_zeros": ((), np.vectorize(lambda n: 32 - (int(n) % 2**32).bit_length(), [np.int32])),
    "popcount": ((), np.vectorize(lambda n: (int(n) % 2**32).bit_count(), [np.int32])),
    "bitwise_not": ((), np.invert),
}
OPERATORS = ON_ANY_NUMBER | ON_REALS | ON_BITS
EXACT = {*ON_ANY_NUMBER, "rint", "ceil", "floor", "sqrt"}
FLOAT_PAIRS = [(name, dtype) for name in ON_ANY_NUMBER | ON_REALS for dtype in FLOATS]
QUANTIZED_PAIRS = [(name, kind) for name in ON_ANY_NUMBER | ON_REALS for kind in QUANTIZED]
INTEGER_OPERATORS = list(ON_ANY_NUMBER | ON_BITS)


def quantizations(kind):
    make, middle = getattr(tl, kind), 128 * (kind == "quint8")
    return [make(s, middle + z) for s, z in ((0.05, 0), (1 / 256, -128), (0.37, 127), (1.0, -31), (3e-5, 5))]


def random_arrays(dtype):
    """Any bits, in each rank up to 6, and then whatever is hardest."""
    rng = np.random.default_rng(13)
    for rank in range(7):
        yield truth.random_bits(rng, tuple(rng.integers(1, 11 if rank < 5 else 6, rank)), dtype)
    if dtype.itemsize <= 2:
        yield truth.every_value(dtype)
    elif dtype == np.int32:
        yield np.int32([0, -(2**31), 2**31 - 1, *range(-300, 300), *(2**n + 1 for n in range(31))])
    else:
        yield truth.hard_inputs(dtype, 2000)


def test_the_table_is_whole():
    assert len(OPERATORS) == 24
    assert len(FLOAT_PAIRS) + len(QUANTIZED_PAIRS) + len(INTEGER_OPERATORS) == 113


@pytest.mark.parametrize(("name", "dtype"), FLOAT_PAIRS)
def test_floats(name, dtype):
    parameters, reference = OPERATORS[name]
    for x in random_arrays(np.dtype(dtype)):
        found, wanted = getattr(tl.ops, name)(x, *parameters), truth.in_float64(reference, x)
        assert (found.dtype, found.shape) == (x.dtype, x.shape)
        if name in EXACT:
            truth.assert_same_bits(found, wanted.astype(dtype))
        else:
            errors = truth.ulp_errors(found, wanted, absolute=truth.GELU_ABSOLUTE * (name == "gelu"))
            truth.assert_within(truth.bound(name, dtype), errors, found, x, name=name)


@pytest.mark.parametrize(("name", "kind"), QUANTIZED_PAIRS)
def test_quantized_values(name, kind):
    parameters, reference = OPERATORS[name]
    for source in quantizations(kind):
        x = truth.every_code(source)
        real = truth.in_float64(reference, truth.dequantize(x))
        for dtype in quantizations(kind):
            found = getattr(tl.ops, name)(x, *parameters, dtype=dtype)
            assert found.dtype == dtype
            assert np.abs(found.data.astype(int) - truth.quantize(real, found.dtype)).max() <= 1
    for data in random_arrays(source.numpy):
        shaped = getattr(tl.ops, name)(tl.QuantizedArray(data, source), *parameters, dtype=dtype)
        truth.assert_same_bits(shaped.data, found.data[data.view(np.uint8)])


@pytest.mark.parametrize("name", INTEGER_OPERATORS)
def test_integers(name):
    parameters, reference = OPERATORS[name]
    for x in random_arrays(np.dtype(np.int32)):
        truth.assert_same_bits(getattr(tl.ops, name)(x, *parameters), reference(x))


def nearest_bfloat16(wide):
    """ml_dtypes would round an int32 twice."""
    fraction, exponent = np.frexp(wide)
    return np.ldexp(np.rint(fraction * 256), exponent - 8).astype(truth.BFLOAT16)


@pytest.mark.parametrize("destination", TYPES)
@pytest.mark.parametrize("source", TYPES)
def test_convert(source, destination):
    given = quantizations(source)[2] if source in QUANTIZED else None
    for data in random_arrays(given.numpy if given else np.dtype(source)):
        x = tl.QuantizedArray(data, given) if given else data
        real = truth.dequantize(x) if given else data.astype(np.promote_types(source, np.float32))
        if destination in QUANTIZED:
            for dtype in quantizations(destination):
                found = tl.ops.convert(x, dtype)
                assert found.dtype == dtype
                truth.assert_same_bits(found.data, truth.quantize(real, dtype))
            continue
        if destination == "int32":
            real = np.clip(np.nan_to_num(np.rint(real.astype(np.float64))), -(2**31), 2**31 - 1)
        rounds_twice = (source, destination) == ("int32", "bfloat16")
        wanted = nearest_bfloat16(real) if rounds_twice else real.astype(destination)
        truth.assert_same_bits(tl.ops.convert(x, destination), wanted)


def test_convert_saturates_between_integers():
    x = np.array([-(2**63), -200, -1, 0, 200, 2**40])
    assert tl.ops.convert(x, "int8").tolist() == [-128, -128, -1, 0, 127, 127]
    assert tl.ops.convert(x, "uint64").tolist() == [0, 0, 0, 0, 200, 2**40]
    assert tl.ops.convert(x.view(np.uint64), "int32").tolist() == [2**31 - 1] * 3 + [0, 200, 2**31 - 1]


def test_a_clip_at_zero_of_eight_bits():
    x = np.int8([-128, -10, 5])
    assert tl.ops.clip(x, 0, None).tolist() == tl.ops.clip(x, 0, 1000).tolist() == [0, 0, 5]
    assert tl.ops.clip(tl.QuantizedArray(x, tl.qint8(0.1, 0)), 0, np.inf).data.tolist() == [0, 0, 5]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "float64"])
def test_other_types_follow_numpy(dtype):
    X = tl.Placeholder(3, dtype)
    for name in [name for name in tl.ops.__all__ if getattr(getattr(np, name, None), "nargs", 0) == 2]:
        try:
            wanted = getattr(np, name)(np.ones(3, dtype)).dtype
        except TypeError:
            with pytest.raises(tl.DefinitionError, match=getattr(tl.ops, name).name):
                getattr(tl.ops, name)(X)
        else:
            assert getattr(tl.ops, name)(X).dtype == wanted, name
