"""ONNX Runtime's attention operators. Heads are (batch, heads, tokens, size)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, require, widened
from tensorlang.onnx.known import NeedsInputs
from tensorlang.onnx.operators.fused import root_mean_square_norm
from tensorlang.onnx.operators.layers import matmul
from tensorlang.onnx.operators.quantized import matmul_to_float
from tensorlang.onnx.operators.shapes import concat
from tensorlang.ops.imported import append
from tensorlang.ops.sizes import Size, is_one, same_size

_Optional = GraphValue | None


def _filled(given: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """With None for the inputs that are left out at the end."""
    return given + (None,) * (count - len(given))


def _heads(x: GraphValue, count: Size) -> GraphValue:
    if x.ndim == 4:
        return x
    return x.reshape([*x.shape[:2], count, x.shape[2] // count]).transpose(0, 2, 1, 3)


def _joined(heads: GraphValue) -> GraphValue:
    batch, count, tokens, size = heads.shape
    return heads.transpose(0, 2, 1, 3).reshape([batch, tokens, count * size])


def _scores(c: Context, q: GraphValue, k: GraphValue, scale: float) -> Any:
    factor = scale or 1 / ops.sqrt(cast(c.size(q.shape[-1]), np.float32))
    return matmul(c, widened(q), widened(k).transpose(*range(k.ndim - 2), -1, -2)) * factor


def _key_mask(c: Context, mask: GraphValue, scores: GraphValue) -> Any:
    """Which keys count, from any of the forms that a mask takes."""
    batch, _, tokens, total = scores.shape
    if mask.ndim == 1:
        keys, ends = c.graph.arange(total), along(mask[:batch], 0, 4)
        may_have_starts, subject = not same_size(mask.shape[0], batch), "the mask has starts too"
        if may_have_starts and c.sizes.decide_equal(mask.shape[0], 2 * batch, subject, usually=False):
            return (keys < ends) & (keys >= along(mask[batch : 2 * batch], 0, 4))
        c.sizes.require_equal(mask.shape[0], batch)
        return keys < ends
    if mask.ndim == 4:
        return mask[:, :, total - tokens : total, :total] > 0
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0


def _attend(
    c: Context,
    q: GraphValue,
    k: GraphValue,
    v: GraphValue,
    mask: _Optional,
    bias: _Optional,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> GraphValue:
    scores = _scores(c, q, k, scale)
    tokens, total = scores.shape[2:]
    if bias is not None:
        scores += c.sizes.fitted(widened(bias), scores.shape)
    if mask is not None:
        penalty = ops.where(_key_mask(c, mask, scores), np.float32(0), np.float32(mask_filter_value))
        scores += c.sizes.fitted(penalty, scores.shape)
    if unidirectional:
        is_past = c.graph.arange(total) <= c.graph.arange(tokens)[:, None] + (total - tokens)
        scores = ops.where(is_past, scores, np.finfo(np.float32).min)
    return _joined(cast(matmul(c, ops.softmax(scores), widened(v)), v.dtype))


def _self_attention(
    c: Context,
    projected: GraphValue,
    mask: _Optional = None,
    past: _Optional = None,
    bias: _Optional = None,
    past_length: _Optional = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Any = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **rest: Any,
) -> Any:
    require(not do_rotary and not past_present_share_buffer, "do_rotary or past_present_share_buffer")
    first, second, _ = qkv_hidden_sizes or [projected.shape[-1] // 3] * 3
    cuts = (0, first), (first, first + second), (first + second, None)
    q, k, v = (_heads(projected[..., start:end], num_heads) for start, end in cuts)
    if past is None and c.outputs == 1:
        return _attend(c, q, k, v, mask, bias, **rest)
    present = ops.concatenate([k[None], v[None]])
    present = present if past is None else concat(c, past, present, axis=3)
    return _attend(c, q, present[0], present[1], mask, bias, **rest), present


def _attention(
    c: Context, x: GraphValue, w: GraphValue, shift: _Optional = None, *given: Any, **rest: Any
) -> Any:
    projected = matmul(c, x, w)
    return _self_attention(c, projected if shift is None else projected + shift, *given, **rest)


def _quantized_attention(c: Context, *given: Any, **rest: Any) -> Any:
    x, w, shift, x_scale, w_scale, mask, x_zero, w_zero, past = _filled(given, 9)
    return _self_attention(
        c, matmul_to_float(c, x, w, x_scale, w_scale, x_zero, w_zero, shift), mask, past, **rest
    )


def _multi_head(c: Context, *given: Any, num_heads: int, **rest: Any) -> Any:
    q, k, v, shift, mask, bias, past_keys, past_values, *others = _filled(given, 10)
    require(
        all(each is None for each in others) and c.outputs < 4, "a shared buffer, or the output of scores"
    )
    if k is None:
        q, k, v = (q[:, :, :, n].transpose(0, 2, 1, 3) for n in range(3))
    elif v is None:
        k, v = (k[:, :, :, n].transpose(0, 2, 1, 3) for n in range(2))
    elif shift is not None:
        width = q.shape[-1]
        q = q + shift[:width]
        k, v = (k, v) if k.ndim == 4 else (k + shift[width : 2 * width], v + shift[2 * width :])
        shift = None
    require(shift is None, "a bias for packed inputs")
    q, k, v = (_heads(each, num_heads) for each in (q, k, v))
    if past_keys is not None:
        k, v = concat(c, past_keys, k, axis=2), concat(c, past_values, v, axis=2)
    return _attend(c, q, k, v, mask, bias, **rest), k, v


def _rotated(
    c: Context, x: GraphValue, positions: GraphValue, cos: GraphValue, sin: GraphValue, is_interleaved: int
) -> Any:
    """`positions` is (batch, tokens)."""
    half, lead = cos.shape[-1], x.shape[:-1]
    positions = c.sizes.fitted(positions, [x.shape[0], x.shape[2]])
    cos, sin = (widened(ops.take(each, positions, 0))[:, None] for each in (cos, sin))
    turned = widened(x if same_size(2 * half, x.shape[-1]) else x[..., : 2 * half])
    if is_interleaved:
        a, b = (turned.reshape([*lead, half, 2])[..., n] for n in range(2))
        parts = [ops.concatenate([(a * cos - b * sin)[..., None], (a * sin + b * cos)[..., None]], -1)]
        parts = [parts[0].reshape([*lead, 2 * half])]
    else:
        a, b = turned[..., :half], turned[..., half:]
        parts = [a * cos - b * sin, a * sin + b * cos]
    rest = [] if same_size(2 * half, x.shape[-1]) else [x[..., 2 * half :]]
    return ops.concatenate([*(cast(each, x.dtype) for each in parts), *rest], -1)


def _rotary(
    c: Context,
    x: GraphValue,
    positions: GraphValue,
    cos: GraphValue,
    sin: GraphValue,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Any:
    heads = _heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    if rotary_embedding_dim:
        cos, sin = (each[:, : rotary_embedding_dim // 2] for each in (cos, sin))
    if positions.ndim < 2:  # that of the first token
        positions = positions.reshape(1, 1) + c.graph.arange(heads.shape[2])
    result = _rotated(c, heads, positions, cos, sin, interleaved)
    return result if x.ndim == 4 else _joined(result)


def _appended(c: Context, past: _Optional, new: GraphValue, starts: GraphValue, total: Size) -> Any:
    """Each sequence's new tokens go to its own rows, in a cache that grows if it is too short."""
    if past is None:
        return new
    past = c.sizes.resized(past, {axis: new.shape[axis] for axis in (0, 1, 3)})
    return append(past, new, starts, c.sizes.greatest(total, past.shape[2]))


def _group_query(
    c: Context,
    *given: Any,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    qk_norm_epsilon: float = 1e-6,
    **others: Any,
) -> Any:
    given = _filled(given, 17)
    q, k, v, past_keys, past_values, last, length, cos, sin, positions, bias, sink = given[:12]
    unusual = [name for name, value in others.items() if value not in (0, "NONE")]
    require(not unusual, ", ".join(unusual))
    require(given[12] is given[13] is given[16] is None, "a quantized cache, or query_seqlens")
    if k is None:
        packed, cuts = _heads(q, num_heads + 2 * kv_num_heads), (num_heads, num_heads + kv_num_heads)
        q, k, v = packed[:, : cuts[0]], packed[:, cuts[0] : cuts[1]], packed[:, cuts[1] :]
    q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    batch, _, tokens, size = q.shape
    if given[14] is not None:
        q, k = (
            cast(root_mean_square_norm(x, w, -1, qk_norm_epsilon)[0], x.dtype)
            for x, w in ((q, given[14]), (k, given[15]))
        )
    try:
        total = c.number(length)
    except NeedsInputs:
        total = c.sizes.bind(length.reshape(()))
    ends = c.sizes.resized(cast(last, np.int64).reshape(-1), {0: batch})[:, None] + 1
    starts = ops.maximum(ends - tokens, 0)  # a prompt may end in padding
    rows = starts + c.graph.arange(tokens)
    if do_rotary:
        q, k = (
            _rotated(c, x, rows if positions is None else positions, cos, sin, rotary_interleaved)
            for x in (q, k)
        )
    keys = _appended(c, past_keys, k, starts[:, 0], total)
    values = _appended(c, past_values, v, starts[:, 0], total)
    # The queries of a group are rows of one matrix, so each key is read once.
    group, width = num_heads // kv_num_heads, keys.shape[2]
    scores = _scores(c, q.reshape([batch, kv_num_heads, group * tokens, size]), keys, scale)
    scores = softcap * ops.tanh(scores / softcap) if softcap else scores

    def by_group(x: GraphValue) -> Any:
        heads = num_heads if not is_one(x.shape[1]) else group
        whole = ops.broadcast_to(x, [x.shape[0], heads, tokens, x.shape[3]])
        return whole.reshape([x.shape[0], heads // group, group * tokens, x.shape[3]])

    if bias is not None:
        bias = ops.pad(bias, [(0, 0), (0, 0), (0, 0), (0, c.sizes.greatest(width - bias.shape[3], 0))])
        scores += c.sizes.fitted(
            by_group(c.sizes.resized(widened(bias), {2: tokens, 3: width})), scores.shape
        )
    places, own = c.graph.arange(width), by_group(rows[:, None, :, None])
    is_seen = places < (ops.minimum(own + 1, ends[:, None, None]) if causal else ends[:, None, None])
    is_seen = is_seen & (places > own - local_window_size) if local_window_size > 0 else is_seen
    scores = ops.where(is_seen, scores, np.finfo(np.float32).min)
    if sink is None and smooth_softmax != 1:
        shares = ops.softmax(scores)
    else:
        rest = 0 if sink is None else by_group(along(widened(sink), 1, 4))
        peak = ops.maximum(ops.max(scores, -1, True, -math.inf), rest)
        shares = ops.exp(scores - peak)
        shares /= ops.sum(shares, -1, True) + ops.exp(rest - peak)
    mixed = cast(matmul(c, shares, widened(values)), q.dtype)
    return _joined(mixed.reshape([batch, num_heads, tokens, size])), keys, values


MICROSOFT: dict[str, Converter] = {
    "Attention": _attention,
    "GroupQueryAttention": _group_query,
    "MultiHeadAttention": _multi_head,
    "QAttention": _quantized_attention,
    "RotaryEmbedding": _rotary,
}
