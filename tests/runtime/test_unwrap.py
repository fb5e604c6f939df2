from unittest import mock

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.runtime.call import Caller
from tests.stored.programs import whole_numbers

QUARTERS = tl.qint8(0.25)


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def scale():
    A, factor = tl.Placeholder("N", name="A"), tl.Placeholder((), name="factor")
    return tl.build(tl.Schedule(tl.Compute("N", lambda i: A[i] * factor)), [A, factor])


@pytest.fixture
def natively():
    with mock.patch.object(Caller, "bind", side_effect=AssertionError("the sizes were bound in Python")):
        yield


def test_foreign_tensors_names_and_numpy_scalars_stay_on_the_quick_path(scale, natively):
    a, c = whole_numbers(9), np.zeros(9, "f")
    for found in (scale(Foreign(a), 2.0), scale(factor=2.0, A=a), scale(a, np.float32(2), sizes={"N": 9})):
        np.testing.assert_array_equal(found, 2 * a)
    out = Foreign(c)
    assert scale(Foreign(a), 3.0, out) is scale(a, 3.0, out=out) is out
    np.testing.assert_array_equal(c, 3 * a)


def test_foreign_tensors_may_be_strided_or_overlap(scale):
    a = whole_numbers(9)
    expected = 2 * a
    scale(Foreign(a), 2.0, out=Foreign(a[::-1]))
    np.testing.assert_array_equal(a[::-1], expected)


def test_the_first_protocol_can_be_filled_and_a_read_only_tensor_cannot(scale):
    a, c = whole_numbers(9), np.zeros(9, "f")
    old = Foreign(c)
    old.__dlpack__ = lambda stream=None: c.__dlpack__()
    tl.ops.negative(a, out=old)
    scale(c, -2.0, out=old)
    c.flags.writeable = False
    for out in (old, Foreign(c)):
        with pytest.raises(tl.ArgumentError, match=r"read-?only"):
            scale(a, 3.0, out=out)
    np.testing.assert_array_equal(c, 2 * a)


def test_quantized_arrays_are_unwrapped_only_when_their_type_is_right():
    Q = tl.Placeholder("N", QUARTERS, "Q")
    outputs = [tl.Compute("N", lambda i: (Q[i] + 1).astype(QUARTERS)), tl.Compute("N", lambda i: Q[i] * 4)]
    kernel, raw = tl.build(tl.Schedule(outputs)), np.int8([1, -2])
    with mock.patch.object(Caller, "bind", side_effect=AssertionError("the sizes were bound in Python")):
        quantized, real = kernel(tl.QuantizedArray(raw, QUARTERS))
    assert (quantized.dtype, quantized.data.tolist(), real.tolist()) == (QUARTERS, [5, 2], [1, -2])
    for wrong in (raw, Foreign(raw), tl.QuantizedArray(raw, tl.qint8(0.5))):
        with pytest.raises(tl.ArgumentError, match="input Q must"):
            kernel(wrong)


@pytest.mark.parametrize("sizes", [{"N": 8}, {"N": -9}, {"N": 9.0}, {"N": 2**70}, {"N": 9, "M": 1}, [9]])
def test_wrong_sizes_are_refused(scale, sizes):
    with pytest.raises(tl.ArgumentError, match=r"size"):
        scale(whole_numbers(9), 2.0, sizes=sizes)


def test_pytorch_tensors_go_in_and_come_out_with_no_copy(scale, natively):
    torch = pytest.importorskip("torch")
    a, c = torch.arange(9.0), torch.zeros(9)
    result = scale(a, torch.tensor(2.0))
    assert torch.from_dlpack(result).data_ptr() == result.ctypes.data
    assert scale(a, 2.0, out=c) is c
    assert c.tolist() == result.tolist() == (2 * a).tolist()

    B = tl.Placeholder("N", "bfloat16")
    narrow = a.bfloat16()
    tl.build(tl.Schedule(tl.Compute("N", lambda i: B[i] + 1)))(narrow, out=narrow)
    assert narrow.tolist() == (a + 1).tolist()


def test_pytorch_tensors_that_cannot_be_shared_are_refused(scale):
    torch = pytest.importorskip("torch")
    with pytest.raises(tl.ArgumentError, match=r"input A cannot be read .* DLPack.*detach"):
        scale(torch.ones(3, requires_grad=True), 2.0)
    with pytest.raises(tl.ArgumentError, match="must have dtype float32, found bfloat16"):
        scale(torch.ones(3, dtype=torch.bfloat16), 2.0)


class Immutable(Foreign):
    """Like JAX's arrays, it has the first protocol only, and tells only NumPy that it is read-only."""

    def __init__(self, array):
        self.array, self.__dlpack__ = array, lambda **_: array.__dlpack__()

    def __array__(self, dtype=None, copy=None):
        return np.broadcast_to(self.array, self.array.shape)


def copying(export):
    def make(array):
        tensor = Foreign(array)
        tensor.__dlpack__ = lambda **options: export(array, options)
        return tensor

    return make


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Immutable, "read-only"),
        (copying(lambda array, options: array.__dlpack__(**options | {"copy": True})), "copy"),
        (copying(lambda array, options: array.copy().__dlpack__(**options)), "copy"),
        (copying(lambda array, options: array.copy().__dlpack__()), "copy"),
        (lambda array: Foreign(np.lib.stride_tricks.as_strided(array, strides=(0,))), "broadcast"),
    ],
)
def test_an_output_that_cannot_take_the_result_is_refused(scale, make, cause):
    a, c = whole_numbers(9), np.ones(9, "f")
    for fill in (lambda out: scale(a, 2.0, out=out), lambda out: tl.ops.negative(a, out=out)):
        with pytest.raises(tl.ArgumentError, match=cause):
            fill(make(c))
    assert c.tolist() == [1] * 9 and scale(make(c), 2.0).tolist() == [2] * 9


def test_a_lazy_negation_is_read_with_its_sign_and_not_filled(scale):
    a = whole_numbers(9)
    negated = Foreign(a)
    negated.is_neg, negated.resolve_neg = lambda: True, lambda: Foreign(-a)
    np.testing.assert_array_equal(scale(negated, 2.0), -2 * a)
    np.testing.assert_array_equal(tl.evaluate(tl.Constant(negated)), -a)
    with pytest.raises(tl.ArgumentError, match="negative bit"):
        scale(a.copy(), 2.0, out=negated)


def test_pytorch_notices_a_write_and_keeps_its_signs(scale):
    torch = pytest.importorskip("torch")
    imaginary = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    for double in (lambda x: scale(x, 2.0), lambda x: tl.ops.add(x, x), tl.jit(lambda x: x * 2)):
        assert double(imaginary).tolist() == [-4, -8]
    for fill in (lambda x: scale(x, 2.0, out=x), lambda x: tl.ops.negative(x, out=x)):
        saved = torch.ones(3)
        loss = (torch.ones(3, requires_grad=True) * saved).sum()
        fill(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
