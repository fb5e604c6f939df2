"""What a newcomer gets wrong. `mistakes.txt` has each mistake, and below it what its error must say."""

import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest
import sympy

import tensorlang as tl
from tensorlang.mathlib.table import NAMES

TABLE = Path(__file__).with_name("mistakes.txt").read_text(encoding="utf-8")
MISTAKES = re.findall(r"^([^#\s].*)\n((?:    .*\n)+)", TABLE, re.M)

M, K, N = tl.Dim("M"), tl.Dim("K"), tl.Dim("N")
A, B, V = tl.Placeholder((M, K), name="A"), tl.Placeholder((K, N), name="B"), tl.Placeholder((N,), name="V")
k, n = tl.ReduceAxis(K, name="k"), tl.ReduceAxis(N, name="n")
C = tl.Compute((M, N), lambda i, j: tl.sum(A[i, k] * B[k, j], axis=k), name="C")
D = tl.Compute((M, N), lambda y, x: C[y, x] + 1, name="D")
E = tl.Compute((M, N), lambda y, x: D[y, x] * 2, name="E")
F = tl.Func(lambda x: V[x % N], name="F")
heat = tl.Recurrence((M, N), lambda U, t, x: U[t - 1, x - 1] + U[t - 1, x + 1] + 1.0, name="heat")
a, b = np.ones((2, 3), np.float32), np.ones((3, 4), np.float32)


@pytest.fixture(scope="module")
def kernel():
    return tl.build(tl.Schedule(C), [A, B], name="matmul")


@pytest.mark.parametrize(("mistake", "phrases"), MISTAKES, ids=[mistake for mistake, _ in MISTAKES])
def test_the_error_names_the_cause_and_the_fix(mistake, phrases, kernel):
    s, g = tl.Schedule(E), tl.Graph()
    fresh = {"s": s, "g": g, "x": g.input((2, 3), name="x"), "kernel": kernel, "sx": sympy.Symbol("x")}
    with pytest.raises(tl.TensorlangError) as caught:
        eval(mistake, globals() | fresh | dict(zip("ij", s[C].axes, strict=True), math=math))
    assert [line for line in phrases.splitlines() if line.strip() not in str(caught.value)] == []


def test_the_table_tries_every_public_entry():
    errors = {name for name in tl.__all__ if name.endswith("Error")}
    only_for_annotations = {name for name in tl.__all__ if name[0].isupper() and f"tl.{name}(" not in TABLE}
    assert only_for_annotations - errors == {
        *("Expr", "Function", "GraphValue", "Jitted", "Kernel", "Model", "Node", "Page", "Stage"),
        *("StageTimes", "Target", "Tensor", "Timing", "Variable"),
    }
    functions = set(tl.__all__) - only_for_annotations - set(NAMES) - {"__version__", "host_target"}
    steps = {
        name for cls in (tl.Stage, tl.Schedule) for name, f in vars(cls).items() if hasattr(f, "is_step")
    }
    assert sorted(name for name in functions | steps if not re.search(rf"^\S.*\.{name}\b", TABLE, re.M)) == []


@pytest.mark.parametrize("name", NAMES)
def test_an_element_function(name):
    function = getattr(tl, name)
    count = len(inspect.signature(function).parameters)
    with pytest.raises(tl.DefinitionError, match=rf"write tl\.ops\.{function.__name__}\."):
        function(*[a] * count)
    with pytest.raises(tl.ArgumentError, match=r"\(.*\): too many positional arguments"):
        function(*[V[0]] * (count + 1))


def test_a_missing_name_is_an_attribute_error_too():
    assert not any(hasattr(each, "op") for each in (tl, tl.ops, C, V[0], tl.Schedule(C), tl.Graph()))


def test_a_type_error_of_the_users_own_stays_as_it_is():
    with pytest.raises(TypeError, match="has no len") as caught:
        tl.Compute((3,), lambda i: len(3))
    assert not isinstance(caught.value, tl.TensorlangError)


def test_what_works_as_numpy_users_expect():
    assert len(tl.Placeholder((5, N))) == 5
    x = np.float32([[1, 2, 6], [0, 5, 10]])
    np.testing.assert_allclose(tl.evaluate(A.std(axis=1, ddof=1), {A: x}), x.std(axis=1, ddof=1), rtol=1e-6)
    np.testing.assert_allclose(tl.build(A.std())(x), x.std(), rtol=1e-6)


def test_a_recurrence_that_is_too_large_gets_advice_that_works():
    probe = tl.Compute((M,), lambda t: heat[t, N // 2], name="probe")
    s = tl.Schedule(probe)
    with pytest.raises(MemoryError, match=r"s\[heat\]\.compute_at\(reader, t\)\.store_root\(\)"):
        tl.build(s)(sizes={"M": 1 << 24, "N": 1 << 24})
    s[heat].compute_at(probe, s[probe].axes[0]).store_root()
    assert "heat = np.empty((2, N)" in tl.lower(s).script()


def test_the_advice_on_a_recurrences_loops_works():
    s = tl.Schedule(heat)
    t, x = s[heat].axes
    with pytest.raises(
        tl.ScheduleError, match="those over x may be split, tiled, vectorized or parallel"
    ) as caught:
        s[heat].tile(t, x, 4, 4)
    assert "none" not in str(caught.value)
    assert tl.build(s[heat].parallel(x).schedule)(sizes={"M": 2, "N": 3}).tolist() == [[1, 1, 1], [2, 3, 2]]
