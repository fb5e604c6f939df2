"""Each operator beyond the unary ones, against NumPy: on Tensors, in a graph, and for some on arrays."""

import itertools

import numpy as np
import pytest

import tensorlang as tl
from tensorlang import ops
from tests.graph.fuzz import Interpreter
from tests.graph.support import assert_close, normal

X, ROW, BYTES = normal(3, 4, 5), normal(5), (normal(3, 4) * 40).astype(np.int8)
HALVES = X.astype(np.float16)


def check(function, arrays, expected, tolerance=1e-5):
    tensors = [tl.Placeholder(x.shape, x.dtype) for x in arrays]
    tolerance = 2e-3 if expected.dtype == np.float16 else tolerance
    assert_close(
        tl.evaluate(function(*tensors), dict(zip(tensors, arrays, strict=True))), expected, tolerance
    )
    g = tl.Graph()
    g.output(function(*(g.input(x.shape, x.dtype) for x in arrays)))
    g.verify()
    assert_close(Interpreter({})(g, *arrays), expected, tolerance)


BINARY = "add subtract multiply divide floor_divide remainder minimum maximum less less_equal greater"
BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift greater_equal equal not_equal"


@pytest.mark.parametrize("name", [*BINARY.split(), *BITWISE.split()])
def test_binary_operators_broadcast_and_promote(name):
    arrays = BYTES[:, None], np.uint8([[1], [3]]) if name in BITWISE.split() else np.float32([[1.5], [-3]])
    check(getattr(ops, name), arrays, getattr(np, name)(*arrays), 0)
    check(lambda x: getattr(ops, name)(x, 3), [BYTES], getattr(np, name)(BYTES, 3), 0)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "max", "min", "mean", "var", "any", "all", "argmax", "argmin"]
)
def test_reductions(name):
    options = [(None, False), (-1, True), (0, False)] + [((2, 0), True), ((), False)] * ("arg" not in name)
    cases = [*itertools.product([X], options), *((x, options[1]) for x in (BYTES, BYTES > 0, HALVES))]
    for x, (axis, keepdims) in cases:
        expected = np.asarray(getattr(np, name)(x, axis, keepdims=keepdims))
        check(lambda v, how=(axis, keepdims): getattr(ops, name)(v, *how), [x], expected)


SHARED = {
    "where": (lambda xp, c, x: xp.where(c, x, 2), X > 0, ROW),
    "astype": (lambda xp, x: xp.astype(x, "int16"), X * 9),
    "transpose": (lambda xp, x: xp.transpose(x, (-1, 0, 1)), X),
    "reshape": (lambda xp, x: xp.reshape(x, (2, 1, -1, 5)), X),
    "reshape nothing": (lambda xp, x: xp.reshape(x, (7, 0)), X[:0]),
    "broadcast_to": (lambda xp, x: xp.broadcast_to(x, (2, 3, 4, 5)), X[:, :1]),
    "concatenate": (lambda xp, *x: xp.concatenate(x, -1), BYTES, X[..., 0], BYTES[:, :0], BYTES[:, :1]),
    "pad": (lambda xp, x: xp.pad(x, ((1, 0), (2, 3)), constant_values=7), BYTES),
    "pad reflect": (lambda xp, x: xp.pad(x, 2, "reflect"), BYTES),
    "take": (lambda xp, x, i: xp.take(x, i, 1), X, np.int8([[0, -4], [3, -1]])),
    "take flat": (lambda xp, x, i: xp.take(x, i), X, np.uint8([59, 2])),
    "cumsum": (lambda xp, x: xp.cumsum(x, 1), X),
    "cumsum flat": (lambda xp, x: xp.cumsum(x), BYTES),
    "matmul stacks": (lambda xp, a, b: xp.matmul(a, b), normal(2, 1, 3, 4), X),
    "matmul vector": (lambda xp, a, b: xp.matmul(a, b), X, ROW),
    "matmul row": (lambda xp, a, b: xp.matmul(a, b), ROW[:4], X),
    "matmul empty": (lambda xp, a, b: xp.matmul(a, b), normal(4, 0), normal(0, 4)),
    "matmul wraps": (lambda xp, a, b: xp.matmul(a, b), BYTES, BYTES.T),
    "matmul bools": (lambda xp, a, b: xp.matmul(a, b), BYTES > 9, BYTES.T > 9),
    "einsum implicit": (lambda xp, a, b: xp.einsum("...j,jB", a, b), X, normal(5, 2)),
    "einsum diagonal": (lambda xp, a: xp.einsum("iij->ji", a), X[:, :3]),
    "einsum three": (lambda xp, *x: xp.einsum("abc,c,ab->b", *x), X, ROW, X[:1, :, 0]),
}


@pytest.mark.parametrize("case", SHARED)
def test_operators_that_numpy_has(case):
    function, *arrays = SHARED[case]
    check(lambda *x: function(ops, *x), arrays, function(np, *arrays))


@pytest.mark.parametrize("case", ["where", "concatenate", "take", "einsum diagonal", "reshape"])
def test_on_arrays(case):
    function, *arrays = SHARED[case]
    assert_close(function(ops, *arrays), function(np, *arrays))


def test_on_arrays_one_kernel_serves_many_sizes_and_fills_out(monkeypatch):
    ops.sum(normal(3, 4), -1)
    monkeypatch.setattr("tensorlang.ops.structured.host_kernel", None)
    x, out = normal(9, 70), np.empty(9, np.float32)
    assert ops.sum(x, axis=1, out=out) is out
    assert_close(out, x.sum(1))
    with pytest.raises(tl.ArgumentError, match=r"must have shape \(70,\), found \(9,\)"):
        ops.sum(x, 0, out=out)
    with pytest.raises(tl.ArgumentError, match=r"shapes \(9, 70\) and \(9, 70\)"):
        ops.matmul(x, x)


def test_python_scalars_on_arrays():
    assert_close(ops.pow(X, 2), X**2, 0)
    assert_close(ops.where(X, 1, 0), np.where(X, 1, 0))
    with pytest.raises(tl.DefinitionError, match="power -1"):
        ops.pow(BYTES, -1)


def test_slices():
    bounds = [3, None], [None, -1], [-2, 2], [1, 2]
    check(lambda x: ops.slice(x, *bounds), [X], X[:, 3::-2, :-1:2])
    expected = X.copy()
    expected[:, 3::-2, :-1:2] = ROW[:2]
    check(lambda x, y: ops.update_slice(x, y, *bounds), [X, ROW[:2]], expected)


def test_normalizations():
    e = np.exp(X - X.max((0, 2), keepdims=True))
    check(lambda x: ops.softmax(x, (0, 2)), [X + 200], e / e.sum((0, 2), keepdims=True), 1e-4)
    scaled = (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 0.5)
    check(lambda x, w, b: ops.layer_norm(x, w, b, eps=0.5), [X, ROW, -ROW], scaled * ROW - ROW)
    check(lambda x: ops.var(x, 1, ddof=1), [X], X.var(1, ddof=1))


def windows(x, border):
    """Of 3 by 2 taps, with a stride of (2, 1), a dilation of (1, 2) and uneven padding."""
    padded = np.pad(x, ((0, 0), (0, 0), (1, 2), (2, 0)), constant_values=border)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, :, :, ::2]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_convolution_and_pooling(layout):
    x, w, b = normal(2, 4, 7, 6), normal(6, 2, 3, 2), normal(6)
    images, filters = ((0, 2, 3, 1), (2, 3, 1, 0)) if layout == "NHWC" else (range(4), range(4))
    how = {"stride": (2, 1), "padding": ((1, 2), (2, 0)), "dilation": (1, 2), "layout": layout}
    halves = [
        np.einsum("nchwyx,ocyx->nohw", windows(x[:, 2 * g :][:, :2], 0), w[3 * g :][:3]) for g in (0, 1)
    ]
    expected = (np.concatenate(halves, 1) + b[:, None, None]).transpose(images)
    given = [x.transpose(images), w.transpose(filters), b]
    check(lambda *v: ops.conv2d(*v, groups=2, **how), given, expected)
    for pool, extra, pooled in [
        (ops.max_pool2d, {}, windows(x, -np.inf).max((4, 5))),
        (ops.avg_pool2d, {}, np.nanmean(windows(x, np.nan), (4, 5))),
        (ops.avg_pool2d, {"count_padding": True}, windows(x, 0).mean((4, 5))),
    ]:
        check(lambda v, f=pool, k=extra: f(v, (3, 2), **how, **k), given[:1], pooled.transpose(images))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: ops.conv2d(x, normal(2, 2, 3, 3)), r"weights \(2, 2, 3, 3\) .* \(1, 3, 4, 4\)"),
        (lambda x: ops.conv2d(x, normal(2, 3, 5, 5)), "does not fit"),
        (lambda x: ops.max_pool2d(x, 2, stride=0), "at least 1"),
        (lambda x: ops.max_pool2d(x, 2, layout="CHW"), "'NCHW' or 'NHWC'"),
        (lambda x: ops.einsum("abcd->e", x), "only axes of its inputs"),
        (lambda x: ops.einsum("abbd", x), "'b' is both 3 and 4"),
        (lambda x: ops.einsum("ab", x), "cannot name the shape"),
        (lambda x: ops.take(x, x), "must be integers"),
        (lambda x: ops.slice(x, 0, 1, 0), "cannot be 0"),
        (lambda x: ops.layer_norm(x, normal(2, 1, 1, 1)), "would stretch"),
        (lambda x: ops.reshape(tl.Placeholder("n"), (-1, 2)), "tl.Graph"),
    ],
)
def test_mistakes(function, words):
    with pytest.raises(tl.DefinitionError, match=words):
        function(tl.Placeholder((1, 3, 4, 4)))
