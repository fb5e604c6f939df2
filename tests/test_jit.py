import queue
import tracemalloc
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlang as tl
from benchmarks.programs import programs
from tensorlang.runtime.support import get_num_threads, take_peak_scratch
from tests.graph.fuzz import Interpreter
from tests.graph.support import assert_close, normal, op_names

PROGRAMS = programs(np)


@pytest.fixture
def one_thread():
    """Each thread has scratch of its own."""
    usual = get_num_threads()
    tl.set_num_threads(1)
    yield
    tl.set_num_threads(usual)


def compiles(jitted):
    """How many graphs it has to compile for the calls so far."""
    return sum(len(cache._variants) for cache in jitted._code.caches.values())


def evaluated(jitted, *arrays):
    graph = jitted.graph(*arrays)
    pairs = (
        pair
        for node, x in zip(graph.inputs, arrays, strict=True)
        for pair in zip(node.shape, x.shape, strict=True)
    )
    return Interpreter({size.name: n for size, n in pairs if isinstance(size, tl.Dim)})(graph, *arrays)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(("name", "vectors"), [("softmax", 0), ("layer_norm", 2), ("log_sum_exp", 0)])
def test_a_chain_of_reductions_is_one_kernel_that_allocates_only_its_output(name, vectors):
    function, arrays = PROGRAMS[f"numpy_{name}"], [normal(300, 200), *[normal(200)] * vectors]
    jitted = tl.jit(function)
    assert_close(jitted(*arrays), function(*arrays))
    assert (op_names(jitted.graph(*arrays)), len(jitted.build(*arrays).kernels)) == (["fused_reduce"], 1)
    take_peak_scratch()
    tracemalloc.start()
    result = jitted(*arrays)
    _, allocated = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert take_peak_scratch() + allocated - result.nbytes < arrays[0].nbytes / 10


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(
    ("name", "shapes", "elements"),
    [
        ("attention", [(256, 60, 8)] * 3, 256 * 60 * 60),
        ("distances", [(200, 40), (160, 40)], 200 * 160 * 40),
        ("black_scholes", [(100_000,)] * 3, 100_000),
    ],
)
def test_large_intermediates_are_never_stored_whole(name, shapes, elements):
    function, arrays = PROGRAMS[f"numpy_{name}"], [abs(normal(*x, seed=n)) + 1 for n, x in enumerate(shapes)]
    take_peak_scratch()
    assert_close(tl.jit(function)(*arrays), function(*arrays))
    assert take_peak_scratch() < elements * 4 / 2


def test_new_sizes_and_floats_need_no_new_compile():
    def function(x, scale):
        return (x[1:] - x[:-1]) * scale / np.float32(2) + x.shape[0]

    jitted = tl.jit(function)
    for n in range(2, 12):
        assert_close(jitted(normal(n, 3), n / 4), function(normal(n, 3), n / 4), 0)
    assert compiles(jitted) == 2
    assert [node.shape[1:] for node in jitted.graph(normal(50, 3), 1.0).inputs] == [(3,), ()]
    strided = normal(3, 9).T
    assert_close(jitted(strided, 0.5), function(strided, 0.5), 0)


def test_a_function_that_never_asks_for_a_size_is_not_traced_for_each(counts):
    state = {"w": normal(3), "by": 1}

    def function(x):
        return (x[2:] * state["w"]).mean(0) * state["by"]

    jitted = tl.jit(function)
    for state["by"] in (1, 2):
        jitted(normal(3, 3)), jitted(normal(3 + state["by"], 3))
        runs = counts["runs"]
        for n in range(10, 20):
            state["w"] += 1
            assert_close(jitted(normal(n, 3)), function(normal(n, 3)))
        assert counts["runs"] == runs


@pytest.mark.filterwarnings("ignore:tl.jit compiles")
def test_code_that_agrees_at_one_size_is_not_taken_for_all():
    functions = [lambda x: x * x.shape[0], lambda x: x * 4, lambda x: x[:4] + 0, lambda x: x[:] + 0]
    chosen = [None]
    for order in (functions, functions[::-1]):
        jitted = tl.jit(lambda x: chosen[0](x))
        for chosen[0] in order:
            for n in (4, 5, 6, 7):
                jitted._guarded.clear()  # so that each size is new
                assert_close(jitted(normal(n)), chosen[0](normal(n)))


def test_static_arguments_and_types_trace_again():
    jitted = tl.jit(lambda x, how=None: x + 1)
    x = normal(3)
    others = [1, True, 2, "a", None, (1, 2), (1, 3), np.float32, np.float32(1), 1.0]
    for _ in range(2):
        for other in others:
            jitted.graph(x, other)
        jitted.graph(x, how=1), jitted.graph(x[None]), jitted.graph(x.astype(int)), jitted.graph(x, 2.0)
    assert compiles(jitted) == len(others) + 3


@pytest.mark.parametrize(
    ("function", "most_compiles"),
    [
        (lambda x, y: x if x.shape[0] > 5 else -x, 3),
        (lambda x, y: x[::2] * y[1::2] if x.shape[0] % 2 == 0 else y, 3),
        (lambda x, y: x / np.sqrt(x.shape[0]), 2),
        (lambda x, y: x.astype("int8") * x.shape[0], 2),
        (lambda x, y: np.roll(x, 2) * np.tril(x[:, None] * y).sum(0), 2),
        (lambda x, y: x[:, None].squeeze() / max(x.size, 6), 3),
    ],
)
def test_a_dim_does_what_its_int_would(function, most_compiles):
    jitted = tl.jit(function)
    for n in range(3, 10):
        arrays = normal(n), normal(n, seed=1)
        assert_close(evaluated(jitted, *arrays), function(*arrays))
    assert compiles(jitted) <= most_compiles


@pytest.mark.filterwarnings("ignore:tl.jit compiles")
@pytest.mark.parametrize(
    ("of_size", "sizes"),
    [
        (lambda n: 2**-n, (3, 4, 5)),
        (lambda n: 1 / 2**n, (3, 4, 64, 70)),
        (lambda n: n * (n * n - 1), (3, 4, 3_000_000)),
        (lambda n: n * 2**61 // 2**60, (2, 3, 4, 70)),
        (lambda n: n * 2**61 % 7, (2, 3, 4, 70)),
        (lambda n: n**5 // n**4, (3, 4, 100_000)),
        (lambda n: 1 if 2**n > 100 else 2, (3, 4, 7, 64)),
        (lambda n: {5: 1}.get(n, 0) + (n in {6}), (3, 4, 5, 6, 7)),
        (lambda n: (type(n) is int) + isinstance(n, int), (3, 4)),
        (lambda n: len(str(n)) + len(f"{n / 3:.1f}") + hash(n), (3, 4, 10, 40)),
        (lambda n: sum(divmod(n, 3)) + round(n / 2) + n.bit_length() + (1 << n >> n), (3, 4, 5, 70)),
    ],
)
def test_a_size_is_a_python_int_whatever_came_before(of_size, sizes):
    def function(x):
        return x[:1] * of_size(x.shape[0]), f"{x.shape}", of_size(x.size)

    jitted = tl.jit(function)
    for n in sizes:
        found, expected = jitted(np.ones(n)), function(np.ones(n))
        assert (found[0].tolist(), *found[1:]) == (expected[0].tolist(), *expected[1:])


def test_a_number_that_a_dim_gets_wrong_is_passed_to_the_same_kernels():
    jitted = tl.jit(lambda x: x * 2 ** -x.shape[0])
    assert [jitted(np.ones(n))[0] for n in range(3, 9)] == [2**-n for n in range(3, 9)]
    assert compiles(jitted) == 2


def test_a_view_whose_dim_met_an_int_follows_its_base():
    def function(x):
        y = x + 1
        view = np.broadcast_to(y, (2, 4)) if x.shape[0] == 4 else y
        y += 1
        return view

    jitted = tl.jit(function)
    for x in (normal(3), normal(4)):
        assert_close(evaluated(jitted, x), function(x), 0)


def test_sizes_that_were_equal_may_part_and_a_one_still_broadcasts():
    jitted = tl.jit(lambda x, y: x + y)
    for a, b in [
        ((2, 2), (2,)),
        ((3, 3), (3,)),
        ((4, 5), (5,)),
        ((4, 1), (5,)),
        ((1, 1), (1,)),
        ((0, 2), (2,)),
    ]:
        assert_close(evaluated(jitted, normal(*a), normal(*b)), normal(*a) + normal(*b), 0)
    with pytest.raises(tl.DefinitionError, match=r"\(4, 5\) and \(6,\)"):
        jitted(normal(4, 5), normal(6))


@pytest.mark.parametrize(
    "function", [lambda x: x * len(list(x)), lambda x: x + np.hanning(x.shape[0]), lambda x: x[:9]]
)
def test_code_that_needs_exact_sizes_gets_them_with_a_warning(function):
    jitted = tl.jit(function)
    jitted.graph(normal(3))
    with pytest.warns(RuntimeWarning, match="compiles <lambda> again for each such size") as caught:
        jitted.graph(normal(4))
    assert caught[0].filename == __file__
    assert_close(evaluated(jitted, normal(4)), function(normal(4)))


def test_an_axis_that_needs_an_int_does_not_hold_back_the_others():
    jitted = tl.jit(lambda x: x / float(x.shape[1]))
    jitted.graph(normal(2, 3))
    with pytest.warns(RuntimeWarning):
        jitted.graph(normal(2, 4))
    for rows in (5, 6, 7):
        assert_close(evaluated(jitted, normal(rows, 4)), normal(rows, 4) / 4)
    assert compiles(jitted) == 3


def test_a_new_size_keeps_the_result_type():
    jitted = tl.jit(lambda x: x / np.prod(x.shape))
    assert jitted.graph(normal(2, 3)).outputs[0].dtype == np.float64
    with pytest.warns(RuntimeWarning):
        assert jitted.graph(normal(4, 3)).outputs[0].dtype == np.float64


def test_returning_sizes_needs_no_more_compiles():
    jitted = tl.jit(lambda x: (x + 1, x.shape, np.sqrt(x.size)))
    for size in (2, 3, 4):
        jitted.graph(normal(size))
    assert compiles(jitted) == 2


def test_a_size_passes_to_another_jitted_function():
    inner = tl.jit(lambda count, x: x / count)
    jitted = tl.jit(lambda x: inner(x.shape[0], x))
    for size in (2, 3, 4):
        assert_close(evaluated(jitted, normal(size)), normal(size) / size)
    assert compiles(jitted) == 2


def test_nested_arguments_and_results():
    Pair = namedtuple("Pair", "first second")

    @tl.jit
    def function(pair, *, options):
        """Kept."""
        total = pair.first + pair.second[0]
        return {"sum": Pair(total, total.max()), "rest": [options["t"] * 2, None, 7]}

    x = normal(3)
    result = function(Pair(x, (x,)), options={"t": 1.5})
    assert_close(result["sum"].first, x + x, 0)
    assert (type(result["sum"].second), result["rest"], type(result["rest"][0])) == (
        np.float32,
        [3, None, 7],
        float,
    )
    assert (function.__name__, function.__doc__) == ("function", "Kept.")


def test_jitted_functions_nest():
    w = np.ones(3, np.float32)
    inner = tl.jit(lambda x: x * w)
    outer = tl.jit(fast_math=True)(lambda x: inner(x) + 1)
    assert op_names(outer.graph(w)) == ["pointwise"]
    w[:] = 5
    assert outer(w).tolist() == [26, 26, 26]


def test_threads_share_one_compile():
    jitted = tl.jit(lambda x: -x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(jitted, [np.full(3, n, np.float32) for n in range(8)]))
    assert ([result[0] for result in results], compiles(jitted)) == ([-n for n in range(8)], 1)


def test_bad_calls():
    kept = queue.SimpleQueue()
    jitted = tl.jit(lambda x: kept.put(x) or {1})
    with pytest.raises(tl.DefinitionError, match=r"returns arrays.*Found set"):
        jitted(normal(3))
    with pytest.raises(tl.DefinitionError, match="escaped"):
        kept.get() + 1
    for given, words in [
        ((tl.Placeholder(3),), "no values yet"),
        ((1, 2), "too many"),
        ((np.ones(2, "M8[s]"),), "datetime64"),
    ]:
        with pytest.raises(tl.ArgumentError, match=words):
            jitted(*given)
    with pytest.raises(tl.ArgumentError, match="takes a function"):
        tl.jit(3)
