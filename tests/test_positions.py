"""No argument is taken for another, and no input is overwritten by mistake."""

import pickle

import numpy as np
import pytest

import tensorlang as tl

A, B = tl.Placeholder("N", name="A"), tl.Placeholder("N", name="B")
C = tl.Compute("N", lambda i: A[i] * 2, name="C")


def graph():
    g = tl.Graph()
    g.output(g.input("N") * 2)
    return g


def reloaded(value):
    return pickle.loads(pickle.dumps(value))


UNLISTED = {
    "tensor": lambda: tl.build(C),
    "schedule": lambda: tl.build(tl.Schedule(C)),
    "function": lambda: tl.build(tl.lower(C)),
    "graph": lambda: tl.build(graph()),
    "jitted": lambda: tl.jit(lambda x: x * 2).build(np.ones(3, "f")),
}
LISTED = {
    "tensor": lambda: tl.build(C, [A]),
    "with the output": lambda: tl.build(tl.Schedule(C), [A, C]),
    "to lower": lambda: tl.build(reloaded(tl.simplify(tl.lower(C, [A])))),
    "beside a function": lambda: tl.build(tl.lower(C), [A]),
}


@pytest.mark.parametrize("how", UNLISTED)
def test_an_array_too_many_is_refused(how):
    built = UNLISTED[how]()
    for kernel in (built, reloaded(built)):
        for a in (np.ones(3, "f"), np.ones(6, "f")[::2], np.ones(3, ">f")):
            b = np.zeros(3, "f")
            with pytest.raises(tl.ArgumentError, match=r"expected 1, found 2.*out="):
                kernel(a, b)
            assert not b.any()
            assert kernel(a, out=b) is b and b.tolist() == [2, 2, 2]


@pytest.mark.parametrize("how", LISTED)
def test_an_output_may_follow_listed_inputs(how):
    built = LISTED[how]()
    for kernel in (built, reloaded(built)):
        for a in (np.ones(3, "f"), np.ones(3, ">f")):
            b = np.zeros(3, "f")
            assert kernel(a, b) is b and b.tolist() == [2, 2, 2]


def test_an_operator_takes_no_output_by_position():
    a, b = np.ones((2, 2), "f"), np.zeros((2, 2), "f")
    for operator, operands in ((tl.ops.negative, [a]), (tl.ops.add, [a, a]), (tl.ops.matmul, [a, a])):
        operator(*operands)
        with pytest.raises(tl.ArgumentError, match="out="):
            operator(*operands, b)
    assert not b.any()


@pytest.mark.parametrize(
    "target", ["cuda", "llvm", "llvm -mcpu=skylake", "opencl", "metal", "c", "avx2", "host"]
)
def test_a_target_by_position_is_refused(target):
    for make in (tl.build, tl.lower):
        for arguments in ((C, [A, C], target), (C, target), (C, [A], "f", target)):
            with pytest.raises(tl.ArgumentError, match="target="):
                make(*arguments)
    with pytest.raises(tl.ArgumentError, match="target="):
        tl.build(graph(), None, target)
    assert tl.lower(C, [A], name=target).name == target


def test_other_names_go_by_position_and_fast_math_is_a_bool():
    assert tl.lower(C, [A], "conv", True).name == "conv"
    for what in (C, graph()):
        for wrong in ("no", {"N": 4}, 3, None):
            with pytest.raises(tl.ArgumentError, match="fast_math must be True or False"):
                tl.build(what, None, "f", wrong)


def gathering_graph():
    g = tl.Graph()
    g.output(tl.ops.take(g.input("T", "int64"), g.input("N", "int64")))
    return tl.build(g)


def gathering_kernel():
    table, places = tl.Placeholder("T", "int64"), tl.Placeholder("N", "int64")
    return tl.build(tl.Compute("N", lambda i: table[places[i]]))


@pytest.mark.parametrize("make", [lambda: tl.ops.take, gathering_kernel, gathering_graph])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1], lambda x: x.view(">i8")])
def test_a_failed_call_leaves_its_inputs_whole(make, view):
    take, table, memory = make(), np.arange(10) + 100, np.empty(200, "int64")
    places = view(memory)
    places[:] = np.arange(200) % 10
    places[150] = 10
    before = memory.copy()
    with pytest.raises(tl.BoundsError):
        take(table, places, out=memory)
    np.testing.assert_array_equal(memory, before)
    places[150] = 0
    assert take(table, places, out=memory).tolist() == (np.arange(200) % 10 + 100).tolist()
