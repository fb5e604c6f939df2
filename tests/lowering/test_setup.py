import tracemalloc

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.verify import verify
from tensorlang.runtime.support import take_peak_scratch
from tests.stored.programs import packed_layer, whole_numbers

TABLE = whole_numbers(12)


def prepared(schedule):
    function = tl.lower(schedule, after="setup")
    verify(function)
    return [buffer.name for buffer in function.prepared]


def check(schedule, *arguments, **sizes):
    expected = tl.evaluate(schedule.outputs[0], dict(arguments), sizes)
    kernel = tl.build(schedule, [tensor for tensor, _ in arguments])
    for _ in range(2):
        np.testing.assert_array_equal(kernel(*(array for _, array in arguments), sizes=sizes), expected)


def test_weights_are_packed_once_and_not_copied():
    weights, rows = whole_numbers(500, 301), whole_numbers(3, 500)
    s = packed_layer(weights).s
    setup, body = str(tl.lower(s, after="setup")).split("function C")
    assert setup.startswith("keep W_cache: float32[38, 500, 8]\nsetup\n")
    assert "W[" in setup and "W[" not in body
    tl.build(s)
    tracemalloc.start()
    kernel = tl.build(s)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert weights.nbytes < held < 1.5 * weights.nbytes
    take_peak_scratch()
    np.testing.assert_array_equal(kernel(rows), rows @ weights)
    assert take_peak_scratch() == 0


def test_only_the_end_of_a_chain_of_constant_stages_is_kept():
    T, A, k = tl.Constant(TABLE), tl.Placeholder("N"), tl.ReduceAxis(12)
    running = tl.Recurrence(12, lambda S, i: S[i - 1] + T[i], name="running")
    total = tl.Compute((), lambda: tl.sum(running[k], axis=k), name="total")
    shifted = tl.Compute(12, lambda i: running[i] - total, name="shifted")
    s = tl.Schedule(tl.Compute("N", lambda i: A[i] * shifted[i % 12]))
    s[shifted].parallel(*s[shifted].axes)
    assert prepared(s) == ["shifted"]
    check(s, (A, whole_numbers(30)))


@pytest.mark.parametrize(
    "formula", [lambda T, A, i: T[i] + A[0], lambda T, A, i: T[i] * tl.Dim("N")], ids=["input", "size"]
)
def test_a_stage_that_depends_on_the_call_stays_with_its_readers(formula):
    T, A = tl.Constant(TABLE), tl.Placeholder("N")
    first = tl.Compute(12, lambda i: T[i] + 1, name="first")
    second = tl.Compute(12, lambda i: formula(first, A, i))
    third = tl.Compute(12, lambda i: second[i] + first[11 - i])
    s = tl.Schedule(tl.Compute("N", lambda i: third[i % 12] + A[i]))
    assert prepared(s) == ["first"]
    check(s, (A, whole_numbers(5)))


def test_a_sum_that_only_starts_from_constants_stays():
    A, k = tl.Placeholder(("N", 4)), tl.ReduceAxis("N")
    totals = tl.Compute(4, lambda j: tl.sum(A[k, j], axis=k))
    s = tl.Schedule(tl.Compute(4, lambda j: totals[3 - j]))
    s[totals].reorder(k, *s[totals].axes)
    assert prepared(s) == []
    check(s, (A, whole_numbers(5, 4)))


def test_an_output_is_written_in_every_call():
    T = tl.Constant(TABLE)
    s = tl.Schedule(tl.Compute(12, lambda i: T[i] + 1))
    assert prepared(s) == []
    check(s)


def test_a_read_that_only_the_calls_check_protects_stays():
    T = tl.Constant(TABLE, "T")
    first = tl.Compute("N", lambda i: T[i])
    second = tl.Compute(1 << 20, lambda i: first[i] + 1)
    s = tl.Schedule(tl.Compute("N", lambda i: second[i % (1 << 20)]))
    s[first].inline()
    assert prepared(s) == []
    with pytest.raises(tl.BoundsError):
        tl.build(s)(sizes={"N": 1 << 20})


def test_checks_of_the_sizes_do_not_hold_back_a_safe_stage():
    T, A = tl.Constant(TABLE), tl.Placeholder("N")
    flipped = tl.Compute(12, lambda i: T[11 - i], name="flipped")
    s = tl.Schedule(tl.Compute(tl.Dim("N") - 2, lambda i: A[i + 2] + flipped[i]))
    assert prepared(s) == ["flipped"]
    check(s, (A, whole_numbers(9)))


def test_a_bad_constant_index_is_found_when_its_data_is_bound():
    def build(indices):
        T, places = tl.Constant(TABLE, "T"), tl.Constant(np.int32(indices))
        picked = tl.Compute(2, lambda i: T[places[i]], name="picked")
        return tl.build(tl.Schedule(tl.Compute(2, lambda i: picked[1 - i])))

    np.testing.assert_array_equal(build([3, 5])(), TABLE[[5, 3]])
    with pytest.raises(tl.BoundsError, match="picked reads T out of range: index 12"):
        build([3, 12])


def test_storage_that_cannot_be_had_is_a_memory_error():
    A = tl.Placeholder((), "uint8")
    huge = tl.Compute((1 << 28, 1 << 28), lambda i, j: i + j, name="huge")
    with pytest.raises(MemoryError, match="huge"):
        tl.build(tl.Schedule(tl.Compute((), lambda: huge[A, A])))
