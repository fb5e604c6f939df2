"""A named size gives what the same number would, at every call of one build."""

import itertools

import numpy as np
import pytest

import tensorlang as tl
from tests.onnx.models import assert_agrees, evaluator, integers, model, normal


def built(text, opset=17, **weights):
    return tl.build(tl.onnx.load(model(text, opset, **weights)))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("node", ["Conv", "MaxPool", "AveragePool"])
def test_same_padding_is_never_negative(node, auto_pad):
    options = f'auto_pad = "{auto_pad}", kernel_shape = [1, 1], strides = [2, 2]'
    inputs = "x, one" if node == "Conv" else "x"
    text = f"m (float[1, 1, h, w] x) => (float[1, 1, ?, ?] y) {{ y = {node}<{options}>({inputs}) }}"
    run = built(text, one=np.ones((1, 1, 1, 1), "f4"))
    assert run(np.arange(16, dtype="f4").reshape(1, 1, 4, 4)).ravel().tolist() == [0, 2, 8, 10]
    x = normal(1, 1, 5, 2)
    np.testing.assert_array_equal(run(x), x[..., ::2, ::2], strict=True)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("window", "stride"), [(2, 3), (2, 4), (3, 2), (4, 3)])
def test_same_padding_at_each_length(auto_pad, window, stride):
    text = f"""m (float[1, 1, n] x) => (float[1, 1, ?] y) {{
        y = Conv<auto_pad = "{auto_pad}", strides = [{stride}]>(x, w) }}"""
    w = normal(1, 1, window)
    run = evaluator(tl.onnx.load(model(text, w=w)))
    for n in range(1, 10):
        x, total = normal(1, 1, n), max((-(-n // stride) - 1) * stride + window - n, 0)
        before = (total + (auto_pad == "SAME_LOWER")) // 2
        expected = np.correlate(np.pad(x[0, 0], (before, total - before)), w[0, 0])[::stride]
        np.testing.assert_allclose(run(x)[0, 0], expected, atol=1e-6, strict=True)


def test_a_rank_follows_the_sizes_of_each_call():
    run = built("m (float[n, 1, 3] x) => (float[?, 3] y) { y = Squeeze(x) }")
    for n in (2, 1, 5, 1):
        np.testing.assert_array_equal(run(normal(n, 1, 3)), normal(n, 1, 3).squeeze(), strict=True)


def test_a_branch_follows_the_sizes_of_each_call():
    run = built("""m (float[n] x) => (float[n] y) <int64 two = {2}> { count = Size(x)  few = Less(count, two)
        y = If(few) <then_branch = a () => (float[n] u) { u = Neg(x) },
                     else_branch = b () => (float[n] v) { v = Abs(x) }> }""")
    assert [run(np.ones(n, "f4")).sum() for n in (3, 1, 2, 1)] == [3, -1, 2, -1]


def test_a_size_wraps_in_a_narrow_type():
    run = built("""m (float[n] x) => (uint8[1] small, float[?] y) {
        s = Shape(x)  small = Cast<to = 2>(s)  back = Cast<to = 7>(small)  y = ConstantOfShape(back) }""")
    for n, wrapped in (300, 44), (255, 255), (256, 0):
        small, y = run(normal(n))
        assert (small.tolist(), y.shape) == ([wrapped], (wrapped,))


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_a_slice_is_clamped(step):
    for start, stop in itertools.product([0, 2, -3, 2**63 - 1], [4, -2, 2**63 - 1, -(2**63)]):
        bounds = integers(start=[start], stop=[stop], axes=[0], step=[step])
        text = "m (float[n] x) => (float[?] y) { y = Slice(x, start, stop, axes, step) }"
        run = evaluator(tl.onnx.load(model(text, **bounds)))
        for n in range(7):
            first = max(start, -n) if n else start  # backward too, ONNX clamps a start to 0, and NumPy to -1
            assert run(normal(n)).tolist() == normal(n)[first:stop:step].tolist(), (start, stop, n)


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(x)  y = Slice(table, zeros, s)",
        "s = Shape(x)  y = Slice(x, threes, s)",
        "n = Size(x)  r = Range(three, n, one)  y = Cast<to = 1>(r)",
        "n = Size(x)  r = Range(n, three, one)  y = Cast<to = 1>(r)",
        "n = Size(x)  f = Cast<to = 1>(n)  y = Range(start, f, start)",
        "s = Shape(x)  t = Concat<axis = 0>(s, threes)  m = ReduceMin(t)  y = ConstantOfShape(m)",
    ],
)
def test_a_size_below_or_beyond_what_it_meets(body):
    numbers = integers(zeros=[0], threes=[3], one=1, three=3)
    text = f"m (float[n] x) => (float[?] y) {{ {body} }}"
    proto = model(text, table=normal(4), start=np.array(2, "f4"), **numbers)
    run = tl.build(tl.onnx.load(proto))
    for n in 0, 1, 3, 4, 7:
        assert_agrees(run, proto, normal(n))


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(a, b)",
        "c = Less(a, b)  y = Where(c, a, b)",
        "y = Max(a, b, a)",
        "s = Shape(b)  y = Expand(a, s)",
        "t = Transpose<perm = [0, 2, 1]>(b)  y = MatMul(a, t)",
    ],
)
def test_a_size_of_one_broadcasts(body):
    proto = model(f"m (float[m, 2, 3] a, float[n, 2, 3] b) => (float[?, 2, ?] y) {{ {body} }}")
    run = tl.build(tl.onnx.load(proto))
    for m, n in (1, 4), (4, 1), (3, 3), (1, 1), (1, 0):
        assert_agrees(run, proto, normal(m, 2, 3), normal(n, 2, 3)[:, ::-1])
    with pytest.raises(tl.ArgumentError, match="cannot broadcast"):
        run(normal(2, 2, 3), normal(3, 2, 3))


def test_the_extreme_of_nothing_is_the_end_of_the_type():
    run = built("""m (float[2, n] x, int32[n] k) => (float[2, 1] most, int32[1] least) {
        most = ReduceMax<axes = [1]>(x)  least = ReduceMin(k) }""")
    assert [y.tolist() for y in run(normal(2, 0), np.int32([]))] == [[[-np.inf]] * 2, [2**31 - 1]]
    assert [y.tolist() for y in run(np.float32([[1, 2], [-4, -3]]), np.int32([7, 5]))] == [[[2], [-3]], [5]]


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization(x, v, v)",
        "RMSNormalization(x, v)",
        "InstanceNormalization(x, v, v)",
        "GroupNormalization<num_groups = 2>(x, v, v)",
        "BatchNormalization(x, v, v, v, v)",
        'Einsum<equation = "ijk,k->ijk">(x, v)',
    ],
)
def test_a_name_meets_a_number(node):
    proto = model(f"m (float[n, c, w] x) => (float[n, c, w] y) {{ y = {node} }}", 23, v=abs(normal(4)))
    run = tl.build(tl.onnx.load(proto))
    assert_agrees(run, proto, normal(2, 4, 4))
    with pytest.raises(tl.ArgumentError, match=node[:6]):
        run(normal(2, 6, 6))


def test_an_uneven_split_may_leave_its_last_parts_empty():
    text = "m (float[n] x) => (float[?] a, float[?] b, float[?] c) { a, b, c = Split<num_outputs = 3>(x) }"
    run = built(text, 18)
    assert [[len(part) for part in run(normal(n))] for n in (1, 4, 7)] == [[1, 0, 0], [2, 2, 0], [3, 3, 1]]
