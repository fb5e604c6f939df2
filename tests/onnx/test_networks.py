import copy
import pickle

import numpy as np
import onnx
import pytest

import tensorlang as tl
from tensorlang.passes.groups import operators_in
from tests.onnx.models import assert_agrees, model, normal

# As PyTorch writes one at opset 11: sizes by arithmetic, and layer norm and GELU from their primitives.
ENCODER = """encoder (int64[batch, length] ids) => (float[batch, length, 8] hidden)
<int64 zero = {0}, int64 one = {1}, int64[1] origin = {0}, int64[2] heads = {2, 4}, int64[1] rest = {-1},
 float two = {2}, float unit = {1}, float eps = {1e-12}> {
    shape = Shape(ids)
    b = Gather(shape, zero)  s = Gather(shape, one)
    b1 = Unsqueeze<axes = [0]>(b)  s1 = Unsqueeze<axes = [0]>(s)
    places = Slice(positions, origin, s1, origin)
    words = Gather(vocabulary, ids)
    x = Add(words, places)
    split = Concat<axis = 0>(b1, s1, heads)
    projected = MatMul(x, w)
    parts = Reshape(projected, split)
    q = Transpose<perm = [0, 2, 1, 3]>(parts)  k = Transpose<perm = [0, 2, 3, 1]>(parts)
    products = MatMul(q, k)  scores = Div(products, two)
    weights = Softmax<axis = 3>(scores)
    mixed = MatMul(weights, q)
    transposed = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Concat<axis = 0>(b1, s1, rest)
    context = Reshape(transposed, joined)
    dense = MatMul(context, w)
    half = Div(dense, two)  error = Erf(half)  gate = Add(error, unit)  active = Mul(dense, gate)
    mean = ReduceMean<axes = [-1]>(active)  centered = Sub(active, mean)
    squares = Pow(centered, two)  variance = ReduceMean<axes = [-1]>(squares)
    safe = Add(variance, eps)  deviation = Sqrt(safe)
    hidden = Div(centered, deviation)
}"""

CLASSIFIER = """classifier (float[1, 3, 8, 8] image) => (float[1, 5] logits) {
    c = Conv<pads = [1, 1, 1, 1]>(image, w1)
    n = BatchNormalization(c, scale, bias, mean, variance)
    r = Relu(n)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    d = Conv(p, w2, bias)
    s = Add(d, p)
    g = GlobalAveragePool(s)
    f = Flatten(g)
    logits = Gemm<transB = 1>(f, w3)
}"""


@pytest.fixture(scope="module")
def encoder():
    proto = model(ENCODER, 11, vocabulary=normal(20, 8), positions=normal(16, 8), w=normal(8, 8) / 3)
    return tl.build(tl.onnx.load(proto)), proto


def ops_of(graph):
    return [each.op for node in graph.nodes for each in operators_in(node)]


@pytest.mark.parametrize("shape", [(1, 1), (1, 16), (3, 7)])
def test_one_build_of_an_encoder_serves_any_size(encoder, shape):
    assert_agrees(*encoder, np.random.default_rng(0).integers(0, 20, shape), tolerance=1e-4)


def test_primitives_fuse_and_size_arithmetic_leaves_nothing(encoder):
    graph = encoder[0].graph
    assert "concatenate" not in ops_of(graph)
    assert {"mean", "pow", "sqrt", "divide"} <= {each.op for each in operators_in(graph.outputs[0])}
    loops = [str(each) for each in encoder[0].kernels]
    assert any("exp(" in each and "muladd(" in each for each in loops)  # a softmax in a product's loops
    assert "erf" not in [node.op for node in graph.nodes]


@pytest.mark.parametrize(
    ("arguments", "named", "error", "message"),
    [
        ([np.array([[1, 20]])], {}, tl.BoundsError, "vocabulary"),
        ([np.array([[-21]])], {}, tl.BoundsError, "vocabulary"),
        ([np.zeros((1, 17), np.int64)], {}, tl.BoundsError, "17.*16"),
        ([np.zeros((1, 2), np.int32)], {}, tl.ArgumentError, "ids.*int64.*int32"),
        ([np.zeros(2, np.int64)], {}, tl.ArgumentError, "ids"),
        ([], {"tokens": np.zeros((1, 2), np.int64)}, tl.ArgumentError, "tokens"),
    ],
)
def test_bad_inputs(encoder, arguments, named, error, message):
    with pytest.raises(error, match=message):
        encoder[0](*arguments, **named)


def test_usual_sizes_survive_a_pickle_and_yield_to_the_caller(encoder):
    graph = pickle.loads(pickle.dumps(tl.onnx.load(encoder[1])))
    assert graph.usual_sizes == {"batch": 1, "length": 128}
    small = tl.onnx.load(model("m (float[n, k] x) => (float[n, k] y) { y = Neg(x) }"))
    assert dict(tl.build(small, sizes={"k": 5}).kernels[0].recipe.sizes) == {"n": 1, "k": 5}


def test_a_classifier_folds_its_batch_norm_and_turns_its_layout_once():
    norm = {"scale": normal(8), "bias": normal(8) + 1, "mean": normal(8) / 2, "variance": normal(8) ** 2}
    proto = model(CLASSIFIER, w1=normal(8, 3, 3, 3), w2=normal(8, 8, 1, 1), w3=normal(5, 8), **norm)
    untouched = copy.deepcopy(proto)
    built = tl.build(tl.onnx.load(proto))
    assert proto == untouched
    assert not {"subtract", "multiply"} & set(ops_of(built.graph))
    moves = [x for node in built.graph.nodes for x in operators_in(node) if x.op == "transpose"]
    assert sum(x.shape[2:] != (1, 1) for x in moves) == 1
    image = normal(1, 3, 8, 8)
    assert_agrees(built, proto, image, tolerance=1e-4)
    image[0, 1, 2, 2] = np.nan
    assert np.isnan(built(image)).all()


@pytest.mark.parametrize(
    "body",
    [
        # PyTorch's `expand`, which asks whether each size is -1.
        """s = Shape(x)  m = Constant<value_ints = [-1, -1]>()  e = Equal(s, m)
           o = Constant<value_ints = [1, 1]>()  t = Where(e, o, s)
           v = Constant<value_float = 2.0>()  z = Expand(v, t)  y = Mul(x, z)""",
        """s = Shape(x)  t = Constant<value_ints = [1, 2]>()  d = Div(s, t)
           two = Constant<value_ints = [2]>()  n = Concat<axis = 0>(d, two)  r = Reshape(x, n)
           p = ReduceProd(s)  f = Reshape(r, p)  y = Reshape(f, s)""",
        """n = Shape<start = 1>(x)  k = Squeeze(n)  z = Constant<value_int = 0>()
           o = Constant<value_int = 1>()  r = Range(z, k, o)  c = Cast<to = 1>(r)  d = Cast<to = 1>(k)
           q = Div(c, d)  y = Add(x, q)""",
        """a = Constant<value_ints = [-1]>()  b = Constant<value_ints = [-9223372036854775807]>()
           y = Slice(x, a, b, a, a)""",
    ],
)
def test_arithmetic_on_named_sizes(body):
    proto = model(f"m (float[n, k] x) => (float[n, k] y) {{ {body} }}")
    built = tl.build(tl.onnx.load(proto))
    for shape in (1, 2), (3, 6):
        assert_agrees(built, proto, normal(*shape))


def test_sizes_of_different_names_are_checked_at_the_call():
    proto = model("m (float[n, ?] a, float[m, 3] b) => (float[n, 3] y) { y = Add(a, b) }")
    built = tl.build(tl.onnx.load(proto))
    assert_agrees(built, proto, normal(2, 3), normal(2, 3))
    with pytest.raises(tl.ArgumentError):
        built(normal(3, 2), normal(2, 3))


def test_sizes_and_constants_fix_what_a_shape_needs():
    proto = model("m (float[n] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }")
    with pytest.raises(tl.DefinitionError, match=r"Reshape.*constants=\{'shape'"):
        tl.onnx.load(proto)
    graph = tl.onnx.load(proto, sizes={"n": 6}, constants={"shape": np.array([-1, 2])})
    assert [(node.name, node.shape) for node in graph.inputs + graph.outputs] == [("x", (6,)), ("y", (3, 2))]
    for wrong, message in [
        ({"sizes": {"m": 1}}, "'m'.*It has: n"),
        ({"constants": {"shape": np.zeros(3, np.int64)}}, r"int64\(2,\), found int64\(3,\)"),
    ]:
        with pytest.raises(tl.ArgumentError, match=message):
            tl.onnx.load(proto, **wrong)


def test_quantized_weights_stay_narrow():
    text = """m (float[2, 4] x) => (float[2, 3] y) <float step = {0.05}, uint8 zero = {128}> {
        q = QuantizeLinear(x, step, zero)  real = DequantizeLinear(q, step, zero)
        w = DequantizeLinear<axis = 1>(codes, steps)  b = Cast<to = 1>(half)
        y = Gemm(real, w, b)
    }"""
    codes = (normal(4, 3) * 40).astype(np.int8)
    proto = model(text, 21, codes=codes, steps=abs(normal(3)), half=normal(3, dtype=np.float16))
    graph = tl.onnx.load(proto)
    assert [node.dtype for node in graph.nodes if node.shape == (4, 3)] == [np.int8]
    assert_agrees(tl.build(graph), proto, normal(2, 4) * 5, tolerance=1e-4)


@pytest.mark.parametrize(("opset", "axis"), [(9, (1, 2)), (11, (1, 2)), (13, 1)])
def test_the_opset_decides_what_softmax_means(opset, axis):
    proto = model("m (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }", opset)
    x = normal(2, 3, 4)
    expected = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
    np.testing.assert_allclose(tl.build(tl.onnx.load(proto))(x), expected, rtol=1e-5)


def test_local_functions_and_repeated_outputs():
    proto = model(
        "m (float[3] x) => (float[3] y, float[3] z, float[3] x) { y = other.Twice(x)  z = Identity(y) }"
    )
    text = '<domain: "other", opset_import: ["" : 17]> Twice (a) => (b) { b = Add(a, a) }'
    proto.functions.append(onnx.parser.parse_function(text))
    graph = tl.onnx.load(proto)
    assert [node.name for node in graph.outputs] == ["y", "z", "x"]
    assert_agrees(tl.build(graph), proto, normal(3))
