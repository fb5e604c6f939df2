"""The layers in JAX, with both passes in one jitted function."""

from __future__ import annotations

import math
from typing import Any

import jax
from jax import Array, lax
from jax import numpy as jnp
from jax.scipy.ndimage import map_coordinates

from benchmarks.harness.job import Call, Job
from benchmarks.training import CORE, SIGMA, packed, variables
from benchmarks.workloads import EPSILON


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    return (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + EPSILON) * gain + bias


def cross_entropy(logits: Array, labels: Array) -> Array:
    return jnp.mean(jax.nn.logsumexp(logits, 1) - jnp.take_along_axis(logits, labels[:, None], 1)[:, 0])


def gelu_mlp(x: Array, up: Array, up_bias: Array, down: Array, down_bias: Array) -> Array:
    return jax.nn.gelu(x @ up + up_bias, approximate=False) @ down + down_bias


def convolution(x: Array, weights: Array, bias: Array) -> Array:
    return lax.conv_general_dilated(x, weights, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")) + bias


def attention(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.softmax(q @ k.mT / math.sqrt(q.shape[2])) @ v


def _neighbours(position: Array, size: int) -> list[tuple[Array, Array]]:
    low = jnp.floor(position)
    first, share = low.astype(jnp.int32), position - low
    return [(jnp.clip(first, 0, size - 1), 1 - share), (jnp.clip(first + 1, 0, size - 1), share)]


def bilateral_slice(grid: Array, guide: Array, image: Array) -> Array:
    (h, w), (rows, columns, levels, _, _) = guide.shape, grid.shape
    affine = sum(
        grid[gy, gx, gz] * (wy * wx * wz)[..., None, None]
        for gy, wy in _neighbours((jnp.arange(h)[:, None] + 0.5) * (rows / h) - 0.5, rows)
        for gx, wx in _neighbours((jnp.arange(w) + 0.5) * (columns / w) - 0.5, columns)
        for gz, wz in _neighbours(guide * levels - 0.5, levels)
    )
    return (affine[..., :3] * image[:, :, None]).sum(-1) + affine[..., 3]


def flow_warp(image: Array, flow: Array) -> Array:
    _, h, w = image.shape
    places = [jnp.arange(h)[:, None] + flow[..., 1], jnp.arange(w) + flow[..., 0]]
    return jax.vmap(lambda plane: map_coordinates(plane, places, 1, "nearest"))(image)


def pair_potential(x: Array) -> Array:
    near = (SIGMA**2 / (sum((row[:, None] - row) ** 2 for row in x.T) + CORE)) ** 3
    return jnp.where(jnp.eye(len(x), dtype=bool), 0, near * near - near).sum()


def linear_recurrence(decay: Array, x: Array) -> Array:
    return lax.scan(lambda state, pair: (pair[0] * state + pair[1],) * 2, jnp.zeros_like(x[0]), (decay, x))[1]


def prepare(job: Job) -> Call:
    layer, by = globals()[job.workload.op], variables(job.workload)

    def both_passes(*given: Array) -> Any:
        result, pull_back = jax.vjp(layer, *given[:-1])
        gradients = pull_back(given[-1])
        return result, *(gradients[n] for n in by)

    inputs = list(map(jnp.asarray, job.inputs))
    step = jax.jit(both_passes).lower(*inputs).compile()
    memory = step.memory_analysis()
    peak_bytes = memory.temp_size_in_bytes + memory.output_size_in_bytes
    return Call(lambda: jax.block_until_ready(step(*inputs)), packed, lambda: peak_bytes)
