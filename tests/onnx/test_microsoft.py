"""ONNX Runtime's own operators, beside their formulas."""

import numpy as np

import tensorlang as tl
from tests.onnx.models import evaluator, model, normal


def attention(q, k, v, is_seen):
    """Of (batch, tokens, heads, size), with `is_seen` for (batch, heads, queries, keys)."""
    scores = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5) * is_seen
    mixed = np.einsum("bhqk,bkhd->bqhd", scores / scores.sum(-1, keepdims=True), v)
    return mixed.reshape(*q.shape[:2], -1)


def rotated(x, angles):
    half = x.shape[-1] // 2
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)[:, None]
    return np.concatenate([turned.real, turned.imag], -1)


def test_attention_leaves_out_padding():
    text = """m (float[b, n, 8] x, int32[b, n] mask) => (float[b, n, 8] y) {
        y = com.microsoft.Attention<num_heads = 2>(x, w, bias, mask) }"""
    x, w, bias, mask = normal(2, 3, 8), normal(8, 24) / 3, normal(24), np.int32([[1, 1, 1], [1, 1, 0]])
    q, k, v = np.moveaxis((x @ w + bias).reshape(2, 3, 3, 2, 4), 2, 0)
    found = evaluator(tl.onnx.load(model(text, w=w, bias=bias)))(x, mask)
    np.testing.assert_allclose(found, attention(q, k, v, mask[:, None, None]), atol=1e-5)


def test_grouped_queries_give_the_same_in_steps_as_at_once():
    text = """m (float[1, n, 32] x, float[1, 2, old, d] k, float[1, 2, old, d] v, int32[1, all] mask)
            => (float[1, n, 16] y, float[1, 2, ?, 4] keys, float[1, 2, ?, 4] values) <int32 one = {1}> {
        count = ReduceSum<keepdims = 0>(mask, axes)  last = Sub(count, one)
        shape = Shape<start = 1>(mask)  total = Cast<to = 6>(shape)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>(
            x, , , k, v, last, total, cos, sin) }"""
    x, angles = normal(1, 7, 32), normal(7, 2)
    decoder = tl.build(tl.onnx.load(model(text, axes=np.int64([1]), cos=np.cos(angles), sin=np.sin(angles))))
    q, k, v = np.split(x.reshape(1, 7, 8, 4), [4, 6], 2)
    expected = attention(rotated(q, angles), rotated(k, angles).repeat(2, 2), v.repeat(2, 2), np.tri(7))
    cache = [np.zeros((1, 2, 0, 4), "f4")] * 2
    for start, end in ((0, 4), (4, 5), (5, 6), (6, 7)):
        before, (y, *cache) = cache, decoder(x[:, start:end], *cache, np.ones((1, end), "i4"))
        np.testing.assert_allclose(y, expected[:, start:end], atol=1e-5)
    assert all(map(np.shares_memory, before, cache))


def test_a_skip_norm_and_a_fused_gelu():
    text = """m (float[1, n, 8] x, float[1, n, 8] skip) => (float[1, n, 8] y) {
        normed = com.microsoft.SkipLayerNormalization(x, skip, scale, shift, bias)
        y = com.microsoft.FastGelu(normed, bias) }"""
    (x, skip), (scale, shift, bias) = normal(2, 1, 3, 8), normal(3, 8)
    total = x + skip + bias
    z = (total - total.mean(-1, keepdims=True)) / total.std(-1, keepdims=True) * scale + shift + bias
    expected = z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))
    found = evaluator(tl.onnx.load(model(text, scale=scale, shift=shift, bias=bias)))(x, skip)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_grouped_attention_reads_its_past_though_the_model_drops_the_cache():
    """ONNX Runtime 1.32 ignores the past in that case, so its result is no oracle."""
    text = """m (float[2, 1, 32] x, float[2, 2, 4, 4] k, float[2, 2, 4, 4] v) => (float[2, 1, 16] y)
            <int32[2] last = {4, 2}, int32 total = {5}> {
        y = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(x, , , k, v, last, total) }"""
    x, past = normal(2, 1, 32), normal(2, 2, 2, 4, 4)
    found = evaluator(tl.onnx.load(model(text)))(x, *past)
    for n, length in enumerate((4, 2)):
        q, *new = np.split(x[n].reshape(1, 1, 8, 4), [4, 6], 2)
        pairs = zip(past[:, n, None, :, :length].swapaxes(2, 3), new, strict=True)
        k, v = (np.concatenate(pair, 1).repeat(2, 2) for pair in pairs)
        np.testing.assert_allclose(found[n], attention(q, k, v, np.ones((1, length + 1)))[0], atol=1e-5)
