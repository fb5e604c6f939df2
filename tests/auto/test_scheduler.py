import math

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.stmt import Allocate, For, LoopKind
from tensorlang.lowering.statements import statements_in
from tests.auto import programs
from tests.auto.programs import PROGRAMS, instantiate

SMALL = {"m": 37, "n": 53, "k": 41, "b": 3, "p": 19, "q": 23, "l": 1031, "c": 5, "h": 9}
LARGE = {"m": 1024, "n": 1024, "k": 512, "b": 16, "p": 256, "q": 256, "l": 1 << 20, "c": 64, "h": 56}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_matches_evaluate(outputs, inputs, arrays, **options):
    found = tl.build(outputs, inputs, **options)(*arrays)
    expected = tl.evaluate(outputs, dict(zip(inputs, arrays, strict=True)))
    for got, want in zip(as_tuple(found), as_tuple(expected), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5)


def lowered(name, symbolic=False, sizes=LARGE):
    outputs, inputs, _ = instantiate(name, sizes, symbolic)
    return tl.lower(outputs, inputs, target="avx2")


def loop_kinds(function):
    return {each.kind for each in statements_in(function.body) if isinstance(each, For)}


def scratch_elements(function):
    buffers = [each.buffer for each in statements_in(function.body) if isinstance(each, Allocate)]
    return sum(math.prod(size.value for size in buffer.shape) for buffer in buffers)


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_is_right(name):
    # The programs take turns at being symbolic. Their schedules are then those for large sizes.
    assert_matches_evaluate(*instantiate(name, SMALL, symbolic=list(PROGRAMS).index(name) % 3 == 0))


@pytest.mark.parametrize("name", ["dense_layer", "gram", "transposed_times", "total", "four_diffusion_steps"])
def test_blocked_and_threaded_schedules_are_right(name):
    assert_matches_evaluate(*instantiate(name, {"m": 301, "n": 263, "k": 530}, symbolic=False))


@pytest.mark.parametrize("name", PROGRAMS)
def test_large_work_is_threaded_and_prints_as_python(name):
    outputs, inputs, _ = instantiate(name, LARGE, symbolic=False)
    schedule = tl.autoschedule(outputs, target="aarch64")
    assert str(schedule).startswith("s = tl.Schedule(")
    assert LoopKind.PARALLEL in loop_kinds(tl.lower(schedule, inputs))


def test_the_printed_schedule_rebuilds_the_same_loops():
    output, inputs, _ = instantiate("dense_layer", LARGE, symbolic=True)
    schedule = tl.autoschedule(output)
    scope = {"tl": tl, "compute": output}
    exec(str(schedule), scope)
    assert str(tl.lower(scope["s"], inputs)) == str(tl.lower(schedule, inputs))


@pytest.mark.parametrize("name", ["dense_layer", "total", "column_softmax", "symmetrize", "histogram"])
def test_small_work_stays_on_one_thread(name):
    assert LoopKind.PARALLEL not in loop_kinds(lowered(name, sizes=dict.fromkeys(SMALL, 12)))


@pytest.mark.parametrize(
    "name",
    ["standardize_in_one_formula", "narrow_softmax", "four_diffusion_steps", "down_and_up", "filter_7x7"],
)
def test_chains_and_stencils_need_no_full_size_temporary(name):
    assert scratch_elements(lowered(name)) < 64 * 1024


def test_a_contraction_gets_panels_a_register_tile_and_its_epilogue():
    function = lowered("dense_layer")
    shapes = {e.buffer.name: e.buffer.shape for e in statements_in(function.body) if isinstance(e, Allocate)}
    assert [size.value for size in shapes["compute_acc"]] == [6, 16]
    assert shapes["in1_cache"][-1].value == 16
    assert scratch_elements(function) < 1024 * 1024  # no product is stored before its epilogue


def test_contiguous_loops_merge_into_one():
    X = tl.Placeholder((5, 7, 3))
    text = str(tl.lower(tl.Compute(X.shape, lambda i, j, k: X[i, j, k] + 1), after="memory", target="avx2"))
    assert text.count(" for ") == 1
    assert "//" not in text


def test_a_hint_changes_the_schedule_and_never_the_result():
    output, inputs, arrays = instantiate("times_transposed", SMALL, symbolic=True)
    assert str(tl.autoschedule(output, sizes={"m": 1})) != str(tl.autoschedule(output))
    assert_matches_evaluate(output, inputs, arrays, sizes={"m": 1, "k": 4096})
    with pytest.raises(tl.ArgumentError, match="rows"):
        tl.autoschedule(output, sizes={"rows": 4})


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3_000_001,), (0,)), ((3, 700_001), (1,)), ((300_001, 9), (0,)), ((1500, 1400), (0, 1))],
)
def test_long_float_sums_are_about_as_accurate_as_pairwise_ones(shape, axes, symbolic):
    X = tl.Placeholder([f"n{d}" for d in range(len(shape))] if symbolic else shape)
    reduced = {d: programs.along(X, d) for d in axes}
    kept = [d for d in range(len(shape)) if d not in axes]

    def element(*index):
        where = dict(zip(kept, index, strict=True)) | reduced
        return tl.sum(X[tuple(where[d] for d in range(len(shape)))], list(reduced.values()))

    kernel = tl.build(tl.Compute([X.shape[d] for d in kept], element))
    for x in (np.random.default_rng(0).random(shape, np.float32), np.full(shape, 0.1, np.float32)):
        exact = x.sum(axes, np.float64)
        assert np.max(np.abs(kernel(x) - exact) / np.spacing(exact.astype(np.float32))) <= 6
