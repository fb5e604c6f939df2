"""Quantized products work on their integers, and keep their weights narrow."""

import numpy as np
import pytest

import tensorlang as tl
from tests.onnx.models import assert_agrees, model, normal


def steps(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def widest_constant(graph):
    return max(node.array.nbytes for node in graph.nodes if node.op == "constant")


def test_products_of_the_largest_bytes_do_not_saturate():
    text = "m (uint8[n, 64] a) => (int32[n, 32] y) { y = MatMulInteger(a, w) }"
    built = tl.build(tl.onnx.load(model(text, w=np.full((64, 32), 127, "i1"))))
    assert np.unique(built(np.full((5, 64), 255, "u1"))).tolist() == [64 * 255 * 127]


@pytest.mark.parametrize(("element", "own", "other"), [("uint8", "u1", "u1"), ("int8", "i1", "i1")])
def test_zero_points_on_both_sides(element, own, other):
    text = f"m ({element}[n, 22] a) => (int32[n, 9] y) {{ y = MatMulInteger(a, w, za, zw) }}"
    proto = model(text, w=steps(other, 22, 9), za=np.array(7, own), zw=steps(other, 9))
    assert_agrees(tl.build(tl.onnx.load(proto)), proto, steps(own, 5, 22), tolerance=0)


@pytest.mark.parametrize(
    ("product", "shape", "weights"),
    [("MatMul(a, b)", "5, 48", (48, 8)), ("Conv<pads = [1, 1, 1, 1]>(a, b)", "1, 8, 5, 5", (8, 8, 3, 3))],
)
def test_dequantizers_fold_into_the_product_between_them(product, shape, weights):
    rank = len(weights)
    text = f"""m (uint8[{shape}] x) => (uint8[{", ".join("?" * rank)}] y) {{
        a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis = {int(rank == 2)}>(w, each)
        c = {product}  y = QuantizeLinear(c, out, z) }}"""
    scales = {"s": np.array(0.5, "f4"), "each": np.float32([1, 2, 4, 8] * 2), "out": np.array(2048, "f4")}
    proto = model(text, 21, w=steps("i1", *weights), z=np.array(120, "u1"), **scales)
    graph = tl.onnx.load(proto)
    assert widest_constant(graph) == np.prod(weights)
    assert_agrees(tl.build(graph), proto, steps("u1", *map(int, shape.split(","))), tolerance=0)


@pytest.mark.parametrize(("level", "tolerance"), [(0, 1e-5), (4, 1e-2)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_four_bit_weights_in_blocks(has_zeros, level, tolerance):
    node = (
        f"MatMulNBits<K = 60, N = 20, block_size = 32, accuracy_level = {level}>(a, w, s{', z' * has_zeros})"
    )
    w, s, z, a = steps("u1", 20, 2, 16), normal(20, 2), steps("u1", 20, 1), normal(3, 60)
    graph = tl.onnx.load(
        model(f"m (float[n, 60] a) => (float[n, 20] y) {{ y = com.microsoft.{node} }}", w=w, s=s, z=z)
    )
    assert widest_constant(graph) == w.nbytes

    def unpacked(x):
        return np.stack([x & 15, x >> 4], -1).reshape(20, 2, -1).astype("f4")

    real = ((unpacked(w) - (unpacked(z) if has_zeros else 8)) * s[..., None]).reshape(20, 64)
    expected = a @ real[:, :60].T
    np.testing.assert_allclose(tl.build(graph)(a), expected, atol=tolerance * np.abs(expected).max())
