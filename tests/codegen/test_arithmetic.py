import operator

import numpy as np
import pytest

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Cast, Op, View
from tensorlang.ir.types import BOOL, ELEMENT_TYPES, FLOAT16, FLOAT32, FLOAT64, INT32, UINT8, UINT32
from tensorlang.runtime.host import host_target
from tests.codegen.handmade import kernel, whole_vectors

INTEGERS = [dtype for dtype in ELEMENT_TYPES.values() if dtype.is_integer]
FLOATS = [FLOAT32, FLOAT64]
SHAPES = [(1, None), (8, None), (4, "x86-64")]  # lanes and target

COMPARE = {
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}
COMMON = COMPARE | {Op.ADD: np.add, Op.MUL: np.multiply, Op.MIN: np.minimum, Op.MAX: np.maximum}
BITWISE = {Op.AND: np.bitwise_and, Op.OR: np.bitwise_or, Op.XOR: np.bitwise_xor}
DIVIDE = {Op.FLOORDIV: np.floor_divide, Op.MOD: np.mod}
SHIFT = {Op.SHL: np.left_shift, Op.SHR: np.right_shift}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def samples(dtype):
    """Edge cases, then random bits: 64 values."""
    random = np.random.default_rng(0).integers(0, 256, 64 * dtype.itemsize, np.uint8)
    if dtype == BOOL:
        return random < 128
    if dtype.is_float:
        powers = [2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
        edges = np.array([0, 0.5, 1, 1.5, 2.5, np.inf, np.nan, 1e-40, *powers], dtype.numpy)
        edges = np.concatenate([edges, np.nextafter(edges[8:], 0)])
        edges = np.concatenate([edges, -edges])
    else:
        small = [0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, dtype.bits + 1, dtype.highest, dtype.lowest]
        edges = np.array([dtype.wrap(sign * n) for n in small for sign in (1, -1)], dtype.numpy)
    return np.concatenate([edges, random.view(dtype.numpy)])[:64]


def pairs(dtype):
    return np.repeat(samples(dtype), 64), np.tile(samples(dtype), 64)


def assert_same(found, expected, what, signed_zeros=True):
    np.testing.assert_array_equal(found, expected, err_msg=str(what), strict=True)
    if signed_zeros and found.dtype.kind == "f":
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(found)].all(), what


@pytest.mark.parametrize(("lanes", "target"), SHAPES)
@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS, *FLOATS], ids=str)
def test_operators_match_numpy(dtype, lanes, target):
    if dtype.is_float:
        table = COMMON | {Op.SUB: np.subtract, Op.DIV: np.divide}
    else:
        table = COMMON | BITWISE | ({} if dtype == BOOL else DIVIDE | SHIFT | {Op.SUB: np.subtract})
    lowered = whole_vectors(lambda a, b: [Binary(op, a, b) for op in table], [dtype] * 2, lanes)
    a, b = pairs(dtype)
    for (op, reference), found in zip(table.items(), kernel(lowered, target)(a, b), strict=True):
        assert_same(found, reference(a, b), op, signed_zeros=op not in (Op.MIN, Op.MAX))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_division_and_shifts_by_constants(dtype, lanes):
    numbers = {dtype.wrap(n) for n in (0, 1, -1, 3, -3, 8, -8, dtype.highest, dtype.lowest)}
    cases = [(op, n) for op in DIVIDE | SHIFT for n in sorted(numbers)]
    lowered = whole_vectors(
        lambda a: [Binary(op, a, make.const(n, dtype)) for op, n in cases], [dtype], lanes
    )
    a = samples(dtype)
    for (op, n), found in zip(cases, kernel(lowered)(a), strict=True):
        assert_same(found, (DIVIDE | SHIFT)[op](a, dtype.numpy.type(n)), (op, n))


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("number", [1.0, np.nan])
def test_extremes_with_a_constant_keep_nan(number, lanes):
    limit = make.const(number, FLOAT32)

    def formula(a):
        return [Binary(op, *operands) for op in (Op.MIN, Op.MAX) for operands in ((a, limit), (limit, a))]

    a = samples(FLOAT32)
    expected = [np.minimum(a, number)] * 2 + [np.maximum(a, number)] * 2
    assert_same(np.array(kernel(whole_vectors(formula, [FLOAT32], lanes))(a)), np.array(expected), number)


@pytest.mark.parametrize(("lanes", "target"), SHAPES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_functions(dtype, lanes, target):
    unary = ["negative", "abs", "sqrt", "floor", "ceil", "rint", "trunc"]
    binary = ["copysign", "fmod"]

    def formula(a, b):
        return [Call(name, (a,)) for name in unary] + [Call(name, (a, b)) for name in binary]

    a, b = pairs(dtype)
    results = kernel(whole_vectors(formula, [dtype] * 2, lanes), target)(a, b)
    for name, found in zip(unary + binary, results, strict=True):
        assert_same(found, getattr(np, name)(*((a,) if name in unary else (a, b))), name)


@pytest.mark.parametrize("target", [None, "x86-64"])
def test_fma_rounds_once_and_muladd_only_with_the_instruction(target):
    lowered = whole_vectors(
        lambda a, c: [Call(name, (a, a, c)) for name in ("fma", "muladd")], [FLOAT32] * 2, 4
    )
    fma, muladd = kernel(lowered, target)(np.full(4, 1 + 2**-12, "f4"), np.full(4, -1 - 2**-11, "f4"))
    assert (fma == 2**-24).all()
    assert (muladd == (2**-24 if target is None and host_target().has_fma else 0)).all()


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_functions(dtype):
    names = ["negative", "abs", "invert", "popcount", "count_leading_zeros"]
    a = samples(dtype)
    results = kernel(whole_vectors(lambda a: [Call(name, (a,)) for name in names], [dtype], 8))(a)
    bits = [int(n) % (1 << dtype.bits) for n in a]
    expected = [-a, abs(a), ~a, [n.bit_count() for n in bits], [dtype.bits - n.bit_length() for n in bits]]
    assert_same(np.array(results), np.array(expected, dtype.numpy), names)


def converted(array, dtype):
    if array.dtype.kind != "f" or not dtype.is_integer:
        return array.astype(dtype.numpy)
    whole = [0 if n != n else int(min(max(n, dtype.lowest), dtype.highest)) for n in array.tolist()]
    return np.array(whole, dtype.numpy)


@pytest.mark.parametrize(("lanes", "target"), SHAPES)
@pytest.mark.parametrize("source", [BOOL, *INTEGERS, *FLOATS], ids=str)
def test_casts(source, lanes, target):
    dtypes = [BOOL, *INTEGERS, *FLOATS]
    a = samples(source)
    results = kernel(whole_vectors(lambda a: [Cast(dtype, a) for dtype in dtypes], [source], lanes), target)(
        a
    )
    for dtype, found in zip(dtypes, results, strict=True):
        assert_same(found, converted(a, dtype), dtype)


@pytest.mark.skipif(not host_target().converts_float16, reason="the CPU does not convert float16")
@pytest.mark.parametrize("lanes", [1, 2, 16])
def test_float16_conversions(lanes):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = halves.astype(np.float32) * np.float32(1.0007)
    lowered = whole_vectors(lambda a, b: [Cast(FLOAT32, a), Cast(FLOAT16, b)], [FLOAT16, FLOAT32], lanes)
    wide, narrow = kernel(lowered)(halves, singles)
    assert_same(wide, halves.astype(np.float32), "widened")
    assert_same(narrow, singles.astype(np.float16), "narrowed")


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_narrow_floats_are_selected_as_bits(name):
    dtype = ELEMENT_TYPES[name]
    lowered = whole_vectors(lambda c, a: make.select(c, a, make.const(-1.5, dtype)), [BOOL, dtype], 4)
    found = kernel(lowered)(np.array([True, False] * 2), np.arange(4).astype(dtype.numpy))
    assert found.dtype == dtype.numpy
    assert found.astype(np.float32).tolist() == [0, -1.5, 2, -1.5]


def test_views_keep_bits():
    a = samples(UINT32)
    floats, integers = kernel(whole_vectors(lambda a: [View(FLOAT32, a), View(INT32, a)], [UINT32], 8))(a)
    assert floats.tobytes() == integers.tobytes() == a.tobytes()


def test_any_byte_but_zero_is_true():
    raw = np.array([0, 1, 2, 255], np.uint8)
    lowered = whole_vectors(lambda a: [Call("invert", (a,)), Cast(UINT8, a), View(UINT8, a)], [BOOL], 4)
    inverted, cast, viewed = kernel(lowered)(raw.view(np.bool_))
    assert inverted.view(np.uint8).tolist() == [1, 0, 0, 0]
    assert cast.tolist() == viewed.tolist() == [0, 1, 1, 1]
