"""Values that ONNX's node tests are too small or too tame to check."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorlang as tl
from tests.onnx.models import assert_agrees, model, normal

LONG = 70_000  # more than a float16 can count


def run(text, *inputs, opset=17, **weights):
    return tl.build(tl.onnx.load(model(text, opset, **weights)))(*inputs)


@pytest.mark.parametrize("length", [LONG, "n"])
@pytest.mark.parametrize(
    ("node", "given", "expected"),
    [
        ("Softmax(x)", 0, 1 / LONG),
        ("LogSoftmax(x)", 0, -np.log(LONG)),
        ("ReduceMean(x)", 3, 3),
        ("ReduceL2(x)", 1, LONG**0.5),
        ("ReduceLogSumExp(x)", 0, np.log(LONG)),
        ("GlobalAveragePool(x)", 3, 3),
        ("GlobalLpPool(x)", 1, LONG**0.5),
        ("LpNormalization(x)", 1, LONG**-0.5),
        ("RMSNormalization(x, x)", 300, 300),
    ],
)
def test_a_sum_inside_an_operator_is_wider_than_float16(node, given, expected, length):
    text = f"m (float16[1, 1, {length}] x) => (float16[1, 1, ?] y) {{ y = {node} }}"
    found = run(text, np.full((1, 1, LONG), given, "f2"), opset=23)
    assert (found.dtype, np.unique(found).tolist()) == (np.float16, [np.float16(expected)])


@pytest.mark.parametrize(("element", "dtype", "mean"), [("float", "f4", 4000), ("float16", "f2", 400)])
@pytest.mark.parametrize(
    "node",
    [
        "MeanVarianceNormalization(x)",
        "InstanceNormalization(x, one, zero)",
        "GroupNormalization<num_groups = 1>(x, one, zero)",
        "LayerNormalization(x, one)",
    ],
)
def test_a_variance_does_not_cancel(node, element, dtype, mean):
    x = (mean + np.arange(4) / 2).astype(dtype).reshape(1, 1, 1, 4)
    text = f"m ({element}[1, 1, 1, 4] x) => ({element}[1, 1, 1, 4] y) {{ y = {node} }}"
    found = run(text, x, opset=21, one=np.ones(1, dtype), zero=np.zeros(1, dtype))
    expected = np.array([-1.342, -0.447, 0.447, 1.342], dtype)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-3, strict=True)


@pytest.mark.parametrize(
    ("element", "dtype", "odd"),
    [("float16", "f2", 2049), ("float", "f4", 2**24 + 1), ("double", "f8", 2**53 + 1)],
)
def test_an_odd_exponent_stays_odd(element, dtype, odd):
    x, n = np.array([-1, -1, 1], dtype), np.int64([odd, odd + 1, odd])
    given = run(f"m ({element}[3] x, int64[3] n) => ({element}[3] y) {{ y = Pow(x, n) }}", x, n)
    fixed = run(f"m ({element}[3] x) => ({element}[3] y) {{ y = Pow(x, n) }}", x, n=n)
    assert given.dtype == fixed.dtype == dtype
    assert given.tolist() == fixed.tolist() == [-1, 1, 1]


def test_a_function_keeps_its_default_attributes():
    calls = "a = other.Leak(x)  b = other.Leak<slope = 0.25>(x)  c = other.Outer(x)"
    proto = model(f"m (float[2] x) => (float[2] a, float[2] b, float[2] c) {{ {calls} }}")
    head = '<domain: "other", opset_import: ["" : 17, "other": 1]>'
    functions = [
        "Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }",
        "Outer <inner: float = 2.0> (x) => (y) { y = other.Leak<slope: float = @inner>(x) }",
    ]
    proto.functions.extend(onnx.parser.parse_function(f"{head} {each}") for each in functions)
    results = tl.build(tl.onnx.load(proto))(np.float32([-4, 4]))
    assert [each.tolist() for each in results] == [[-2, 4], [-1, 4], [-8, 4]]


def test_the_initializer_of_a_branch_hides_an_outer_one():
    text = """m (float[2] x) => (float[2] y) {
        t = If(yes) <then_branch = a () => (float[2] u) <float[2] w = {10, 20}> { u = Add(x, w) },
                     else_branch = b () => (float[2] v) { v = Identity(x) }>
        y = Mul(t, w) }"""
    assert run(text, np.float32([1, 2]), yes=np.array(True), w=np.float32([2, 3])).tolist() == [22, 66]


def test_an_input_may_be_called_sizes():
    built = tl.build(tl.onnx.load(model("m (float[n] sizes) => (float[n] y) { y = Neg(sizes) }")))
    x = np.float32([1, 2])
    assert built(x).tolist() == built(sizes=x).tolist() == [-1, -2]


def test_an_input_with_an_initializer_is_never_taken_for_an_output():
    proto = model("m (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=np.float32([10, 20]))
    x, w, fixed = np.float32([1, 2]), np.float32([3, 4]), tl.build(tl.onnx.load(proto))
    assert fixed(x).tolist() == [11, 22]
    with pytest.raises(tl.ArgumentError, match=r"inputs=\['w'\]"):
        fixed(x, w)
    assert tl.build(tl.onnx.load(proto, inputs=["w"]))(x, w).tolist() == [4, 6]
    assert w.tolist() == [3, 4]


@pytest.mark.parametrize("raw", [False, True])
def test_bfloat16_weights(raw):
    w = np.array([1.5, -3e30, 1e-30], ml_dtypes.bfloat16)
    proto = model("m (bfloat16[3] x) => (bfloat16[3] y) { y = Mul(x, w) }")
    data = w.tobytes() if raw else w
    proto.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.BFLOAT16, [3], data, raw))
    assert tl.build(tl.onnx.load(proto))(np.ones_like(w)).tolist() == w.tolist()


def test_an_attribute_that_a_later_opset_makes_an_input():
    proto = model("m (float[2] x) => (float[5] y) { y = Pad<pads = [1, 2]>(x) }", 10)
    assert_agrees(tl.build(tl.onnx.load(proto)), proto, normal(2))


@pytest.mark.parametrize(
    ("element", "dtype", "node", "expected"),
    [
        ("float16", "f2", "Clip<min = 0.0, max = 2.0>(x)", [0, 2]),
        ("double", "f8", "Pad<pads = [1, 0], value = 7.0>(x)", [7, -1, 3]),
    ],
)
def test_types_that_the_version_converter_refuses(element, dtype, node, expected):
    found = run(
        f"m ({element}[2] x) => ({element}[?] y) {{ y = {node} }}", np.array([-1, 3], dtype), opset=10
    )
    assert (found.dtype, found.tolist()) == (dtype, expected)


def test_the_deprecated_group_norm_has_a_scale_for_each_group():
    text = "m (float[1, 4, 1] x) => (float[1, 4, 1] y) { y = GroupNormalization<num_groups = 2>(x, s, b) }"
    x = np.float32([0, 2, 9, 5]).reshape(1, 4, 1)
    found = run(text, x, opset=18, s=np.float32([2, 3]), b=np.float32([0, 1]))
    np.testing.assert_allclose(found.ravel(), [-2, 2, 4, -2], atol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("h = Cast<to = 10>(x)  s = Mul(h, h)  t = Reshape(s, one)  r = Sqrt(t)", 300),
        ("r = Cast<to = 10>(x)", 300),
        ("h = Cast<to = 10>(x)  s = Mul(h, h)  b = IsInf(s)  r = Cast<to = 10>(b)", 1),
    ],
)
def test_float16_is_rounded_only_where_it_is_cast_or_tested(nodes, expected):
    text = f"m (float[1] x) => (float[1] y) {{ {nodes}  y = Cast<to = 1>(r) }}"
    assert run(text, np.float32([300.01]), opset=20, one=np.int64([1])).tolist() == [expected]
