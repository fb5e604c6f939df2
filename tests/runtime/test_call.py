import copy
import gc
import inspect
import pickle
import sys
import threading
import tracemalloc
import types
import weakref

import numpy as np
import pytest

from tensorlang.errors import ArgumentError, BoundsError
from tensorlang.ir import make, plain
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Failure, Int, Var
from tensorlang.ir.stmt import Assert
from tensorlang.ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT64, UINT64
from tensorlang.runtime.kernel import LoadedKernel
from tests.codegen.handmade import N, block, buffer, elementwise, function, kernel, load, loop, store

M = Var.size("M")


def ramp(size=10):
    return np.arange(size, dtype=np.float32)


def python_frames(call):
    """The Python functions that a call enters, besides itself."""
    entered = []
    gc.collect(0)
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return entered[1:]


@pytest.fixture(scope="module")
def add():
    return kernel(elementwise(make.add, [FLOAT32] * 2, 4, name="add", in_place=frozenset({(0, 0)})))


@pytest.fixture(scope="module")
def two():
    return kernel(elementwise(lambda a, b: [make.add(a, b), make.sub(a, b)], [FLOAT32] * 2))


@pytest.fixture(scope="module")
def flip():
    a, b = buffer("A", FLOAT32, M, N), buffer("B", FLOAT32, M, N)
    last = make.sub(make.mul(M, N), 1)
    return kernel(function([a], [b], loop(make.mul(M, N), lambda i: store(b, i, load(a, make.sub(last, i))))))


@pytest.fixture(scope="module")
def trim():
    a, b = buffer("A"), buffer("B", FLOAT32, make.sub(N, 2))
    checks = Assert(make.ne(N, 7), Failure("BoundsError", ("N is ", ""), (N,)))
    body = loop(make.sub(N, 2), lambda i: store(b, i, load(a, make.add(i, 1))))
    return kernel(function([a], [b], body, checks=checks))


def test_ways_to_pass_arguments(add):
    a, b = ramp(), ramp() * 10
    for found in (add(a, b), add(a, B=b), add(B=b, A=a), add(a, b, out=None), add(a, b, sizes={"N": 10})):
        np.testing.assert_array_equal(found, a + b, strict=True)
    for call in (lambda c: add(a, b, c), lambda c: add(a, b, out=c), lambda c: add(a, b, out=(c,))):
        c = np.zeros_like(a)
        assert call(c) is c
        np.testing.assert_array_equal(c, a + b)


def test_several_outputs(two):
    a, b, c, d = ramp() * 3, ramp(), ramp(), ramp()
    for found in (two(a, b), two(a, b, c, d), two(a, b, c), two(a, b, out=(c, d)), two(a, b, out=(None, d))):
        assert type(found) is tuple
        np.testing.assert_array_equal(found, [a + b, a - b])
    assert two(a, b, out=(c, d))[1] is d


def test_plain_calls_enter_no_python(add, two):
    a, b, c, d, large = ramp(), pickle.loads(pickle.dumps(ramp())), ramp(), ramp(), ramp(100_000)
    for call in (
        lambda: add(a, b),
        lambda: add(a, a, c),
        lambda: add(a, b, out=a),
        lambda: add(large, large),
        lambda: add(a[::-1], b[::-1], out=c),
        lambda: two(a, b, out=(c, d)),
    ):
        assert python_frames(call) == []
    assert python_frames(lambda: add(a, b, c[::-1]))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, INT64], ids=str)
def test_every_dtype_is_called_natively(dtype):
    same = kernel(elementwise(lambda a: a, [dtype]))
    a = np.arange(5).astype(np.longlong if dtype == INT64 else dtype.numpy)
    assert python_frames(lambda: same(a)) == []
    assert same(a).dtype == dtype.numpy
    assert same(a).tobytes() == a.tobytes()
    with pytest.raises(ArgumentError, match="must have dtype"):
        same(a.view(f"u{a.itemsize}"))


class Subclass(np.ndarray):
    pass


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    moved[...] = array
    return moved


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "subclass": lambda a: a.view(Subclass),
}


@pytest.mark.parametrize("rows", [3, 50_000])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout(flip, layout, rows):
    a = ramp(rows * 4).reshape(rows, 4)
    np.testing.assert_array_equal(flip(layout(a)), a[::-1, ::-1], strict=True)
    out = layout(np.zeros_like(a))
    assert flip(a, out=out) is out
    np.testing.assert_array_equal(out, a[::-1, ::-1])


def test_broadcast_read_only_and_empty_inputs(flip):
    np.testing.assert_array_equal(flip(np.broadcast_to(ramp(3), (2, 3))), [[2, 1, 0]] * 2)
    np.testing.assert_array_equal(flip(np.frombuffer(ramp(2).tobytes(), "f4").reshape(1, 2)), [[1, 0]])
    assert flip(np.empty((0, 5), "f4")).shape == (0, 5)


def test_dlpack_tensors_are_read_and_filled(add):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    c = np.zeros(10, "f4")
    out = Foreign(c)
    assert add(Foreign(ramp()), ramp(), out=out) is out
    np.testing.assert_array_equal(c, 2 * ramp())


@pytest.mark.parametrize("shift", [-9, -1, 0, 1, 9, 10])
def test_an_output_may_overlap_an_input(add, flip, shift):
    for run, reference in (
        (lambda a, c: add(a, ramp(), c), lambda a: a + ramp()),
        (lambda a, c: add(ramp(), a, c), lambda a: a + ramp()),
        (lambda a, c: flip(a[None], c[None]), lambda a: a[::-1].copy()),
    ):
        memory = ramp(30)
        a, c = memory[10:20], memory[10 + shift : 20 + shift]
        expected = reference(a)
        run(a, c)
        np.testing.assert_array_equal(c, expected)


def test_a_large_result_is_an_ordinary_array_whose_memory_serves_again(add):
    a = ramp(654_321)
    first, second = add(a, a), add(a, a)
    address, view = first.ctypes.data, second[5:]
    assert address % 64 == 0 and not np.shares_memory(first, second)
    del first, second
    others = [add(a, 2 * a) for _ in range(3)]
    assert others[0].ctypes.data == address and np.array_equal(view, 2 * a[5:])
    for size in (1 << 20, 3):
        others[1].resize(size, refcheck=False)
        np.testing.assert_array_equal(others[1][: len(a)], 3 * a[:size])
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_contiguous_arrays_are_not_copied_even_in_place(add):
    a, b = ramp(1 << 18), ramp(1 << 18)
    tracemalloc.start()
    add(a, b, out=a)
    add(a, B=b, out=a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes // 4
    np.testing.assert_array_equal(a, 3 * b)


def test_outputs_may_interleave_but_not_overlap(two):
    memory = np.zeros(20, "f4")
    with pytest.raises(ArgumentError, match="outputs Y0 and Y1 overlap"):
        two(ramp(), ramp(), memory[:10], memory[9:19])
    assert not memory.any()
    two(3 * ramp(), ramp(), memory[::2], memory[1::2])
    np.testing.assert_array_equal(memory.reshape(10, 2).T, [4 * ramp(), 2 * ramp()])


def test_large_outputs_start_on_a_cache_line(add):
    for size in range(5000, 5008):
        for result in (add(ramp(size), ramp(size)), add(ramp(size), B=ramp(size))):
            assert result.ctypes.data % 64 == 0
            assert result.flags.writeable and result.flags.c_contiguous
            np.testing.assert_array_equal(result, 2 * ramp(size))


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        (FLOAT32, [0.1, 3, 1e300, np.float32(2)], ["1", np.float64(2), None]),
        (FLOAT64, [0.1, -3], [1j]),
        (INT8, [-128, 127, True], [128, -129, 1.0, 2**70]),
        (UINT64, [0, 2**64 - 1], [-1, 2**64]),
        (BOOL, [True, False], [1]),
    ],
)
def test_numbers_stand_for_rank_zero(dtype, good, bad):
    x, y = Buffer("x", dtype, ()), Buffer("y", dtype, ())
    same = kernel(function([x], [y], store(y, 0, load(x, 0))))
    for number in good:
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(same(number), np.array(number, dtype.numpy), strict=True)
    for number in bad:
        with pytest.raises(ArgumentError, match="input x"):
            same(number)
    with pytest.raises(ArgumentError, match="output y"):
        same(good[0], good[0])


def read_only(array):
    array.flags.writeable = False
    return array


MISTAKES = {
    "must have dtype float32, found float64": lambda f, a, c: f(a, a.astype("f8"), c),
    "must have rank 1": lambda f, a, c: f(a, a[None], c),
    "10 by axis 0 of A, but 9 by axis 0 of B": lambda f, a, c: f(a, a[1:], c),
    "but 9 by axis 0 of Y0": lambda f, a, c: f(a, a, c[1:]),
    "Y0 is read-only": lambda f, a, c: f(a, a, read_only(c)),
    "input B is missing. add takes the inputs .A, B.": lambda f, a, c: f(a, out=c),
    "inputs A, B are missing": lambda f, a, c: f(),
    "4 arguments are too many": lambda f, a, c: f(a, a, c, c),
    "both by position and as out=": lambda f, a, c: f(a, a, c, out=c),
    "both by position and by name": lambda f, a, c: f(a, a, c, A=a),
    "no input is named where": lambda f, a, c: f(a, a, out=c, where=True),
    "expected 1, found 2": lambda f, a, c: f(a, a, out=(c, c)),
    "input B must be a NumPy array": lambda f, a, c: f(a[::-1], None, c),
    "found list": lambda f, a, c: f(a, a.tolist(), c),
    "must have rank 1 .* found shape ..": lambda f, a, c: f(a, np.float32(1), c),
    "N is 3 by sizes=": lambda f, a, c: f(a, a, c, sizes={"N": 3}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_refused_before_writing(add, message):
    c = np.zeros(10, "f4")
    with pytest.raises(ArgumentError, match=message):
        MISTAKES[message](add, ramp(), c)
    assert not c.any()


def test_one_array_is_not_enough_for_two_outputs(two):
    with pytest.raises(ArgumentError, match="expected 2, found 1"):
        two(ramp(), ramp(), out=ramp())


def test_sizes_are_checked_by_calls_and_by_output_shapes(trim):
    assert trim.output_shapes((5,)) == [(3,)]
    assert trim(ramp(5)).tolist() == [1, 2, 3]
    for size, error, message in ((7, BoundsError, "N is 7"), (1, ArgumentError, "which is -1")):
        with pytest.raises(error, match=message):
            trim(ramp(size))
        with pytest.raises(error, match=message):
            trim.output_shapes((size,))
    with pytest.raises(ArgumentError, match="must have size 3, found 4"):
        trim(ramp(5), ramp(4))
    with pytest.raises(ArgumentError, match="expected 1, found 0"):
        trim.output_shapes()


def test_a_size_that_only_the_output_has():
    b = buffer("B")
    ones = kernel(function([], [b], loop(N, lambda i: store(b, i, make.const(1, FLOAT32)))))
    assert ones(sizes={"N": 2}).tolist() == ones(out=ramp(2)).tolist() == [1, 1]
    with pytest.raises(ArgumentError, match="the size N is unknown"):
        ones()


def test_huge_outputs_neither_wrap_nor_crash():
    a, empty = buffer("A", INT8, 0, N), np.empty((0, 2**32), np.int8)
    with pytest.raises(ArgumentError, match="between 0 and 2"):
        kernel(function([a], [buffer("B", INT8, make.mul(N, N))], block()))(empty)
    for shape in ((N, N), (N, 2**29)):
        with pytest.raises(MemoryError, match="cannot allocate output C"):
            kernel(function([a], [buffer("B", INT8, 1), buffer("C", INT8, *shape)], block()))(empty)


@pytest.mark.parametrize("name", ["exp", "memcpy", 'a "b" é\n', "tensorlang_run", "self"])
def test_names_are_only_text(name):
    size = Var.size(name)
    a, b = buffer(name, FLOAT32, size), buffer(name, FLOAT32, size)
    same = kernel(function([a], [b], loop(size, lambda i: store(b, i, load(a, i))), name=name))
    assert same(**{name: ramp(2)}).tolist() == [0, 1]
    assert same.llvm_ir == kernel(function([a], [b], loop(size, lambda i: store(b, i, load(a, i))))).llvm_ir
    assert same.llvm_ir.isascii()


def test_inputs_of_one_name_go_by_position():
    b = buffer("B")
    with pytest.raises(ArgumentError, match="2 inputs are named A"):
        kernel(function([buffer("A"), buffer("A")], [b], block()))(A=ramp())


def test_compiled_code_is_stored_without_its_constants():
    table, b = Buffer("T", FLOAT32, (Int(3),), Data(ramp(3) + 5)), buffer("B", FLOAT32, 3)
    lowered = function([], [b], loop(3, lambda i: store(b, i, load(table, i))), constants=[table])
    loaded = LoadedKernel(plain.load(plain.dump(kernel(lowered)._compiled).text), [table.source.array])
    assert loaded().tolist() == loaded(sizes={}).tolist() == copy.copy(loaded)().tolist() == [5, 6, 7]


def test_a_kernel_describes_itself(add):
    assert repr(add).startswith("<Kernel add(A: float32(N,), B: float32(N,)) -> (Y0: float32(N,)) for ")
    assert "fadd <4 x float>" in add.llvm_ir
    assert "tensorlang_run:" in add.assembly
    assert "out" in inspect.signature(add).parameters


def test_a_dropped_kernel_dies_at_once_and_its_call_outlives_it():
    double = kernel(elementwise(lambda a: make.add(a, a), [FLOAT32]))
    call, library = double.__call__, weakref.ref(double._caller.code.library)
    del double
    kernel(elementwise(lambda a: a, [FLOAT32]))
    assert call(ramp(2)).tolist() == [0, 2]
    del call
    assert library() is None


@pytest.mark.parametrize("keywords", [{}, {"sizes": types.MappingProxyType({})}])
def test_calls_release_the_gil(keywords):
    """Only while the kernel is running can another thread see its first store without its last."""
    b = buffer("B", FLOAT64, 1024)
    step = make.const(1, FLOAT64)
    count = loop(50_000, lambda _: loop(1024, lambda i: store(b, i, make.add(load(b, i), step))))
    run, out = kernel(function([], [b], count)), np.zeros(1024)
    thread = threading.Thread(target=run, args=(out,), kwargs=keywords)
    seen = set()
    thread.start()
    while thread.is_alive():
        seen.add(out[0].item())
    assert seen - {0, 50_000}
