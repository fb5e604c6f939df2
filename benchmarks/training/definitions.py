"""Each layer as a textbook would define it, with no thought for speed."""

from __future__ import annotations

import math
from typing import Any

import tensorlang as tl
from benchmarks.training import CORE, SIGMA, variables
from benchmarks.workloads import EPSILON, Workload

Tensor = tl.Tensor


def layer_norm(X: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    m, n = X.shape
    k = tl.ReduceAxis(n, "k")
    mean = tl.Compute((m,), lambda i: tl.sum(X[i, k], k) / n, "mean")
    scale = tl.Compute((m,), lambda i: tl.rsqrt(tl.sum((X[i, k] - mean[i]) ** 2, k) / n + EPSILON), "scale")
    return tl.Compute((m, n), lambda i, j: (X[i, j] - mean[i]) * scale[i] * gain[j] + bias[j], "Y")


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    m, n = logits.shape
    k, row = tl.ReduceAxis(n, "k"), tl.ReduceAxis(m, "row")
    top = tl.Compute((m,), lambda i: tl.max(logits[i, k], k), "top")
    total = tl.Compute((m,), lambda i: tl.sum(tl.exp(logits[i, k] - top[i]), k), "total")
    return tl.Compute(
        (), lambda: tl.sum(tl.log(total[row]) + top[row] - logits[row, labels[row]], row) / m, "loss"
    )


def gelu_mlp(X: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> Tensor:
    return tl.ops.gelu(X @ up + up_bias) @ down + down_bias


def convolution(X: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    padded = tl.pad(X, ((0, 0), (1, 1), (1, 1), (0, 0)))
    u, v, c = (tl.ReduceAxis(size, name) for size, name in zip(weights.shape, "uvc", strict=False))
    return tl.Compute(
        (*X.shape[:3], weights.shape[3]),
        lambda n, y, x, f: tl.sum(padded[n, y + u, x + v, c] * weights[u, v, c, f], [u, v, c]) + bias[f],
        "Y",
    )


def attention(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    return tl.ops.softmax(tl.ops.einsum("hid,hjd->hij", Q, K) / math.sqrt(Q.shape[2])) @ V


def _neighbours(position: Any, size: int) -> list[tuple[Any, Any]]:
    """The two samples around a position, each with its weight."""
    low = tl.floor(position)
    first, share = low.astype("int32"), position - low
    return [(tl.clip(first, 0, size - 1), 1 - share), (tl.clip(first + 1, 0, size - 1), share)]


def bilateral_slice(grid: Tensor, guide: Tensor, image: Tensor) -> Tensor:
    """Each pixel takes an affine map of its colour from the grid, at its place and its guide's level."""
    (h, w), (rows, columns, levels, _, _) = guide.shape, grid.shape

    def sliced(y: Any, x: Any, c: Any, k: Any) -> Any:
        return sum(
            grid[gy, gx, gz, c, k] * (wy * wx * wz)
            for gy, wy in _neighbours((y.astype("float32") + 0.5) * (rows / h) - 0.5, rows)
            for gx, wx in _neighbours((x.astype("float32") + 0.5) * (columns / w) - 0.5, columns)
            for gz, wz in _neighbours(guide[y, x] * levels - 0.5, levels)
        )

    affine, k = tl.Compute((h, w, 3, 4), sliced, "affine"), tl.ReduceAxis(3, "k")
    return tl.Compute(
        (h, w, 3), lambda y, x, c: tl.sum(affine[y, x, c, k] * image[y, x, k], k) + affine[y, x, c, 3], "Y"
    )


def flow_warp(image: Tensor, flow: Tensor) -> Tensor:
    _, h, w = image.shape

    def warped(c: Any, y: Any, x: Any) -> Any:
        return sum(
            image[c, sy, sx] * (wy * wx)
            for sy, wy in _neighbours(y.astype("float32") + flow[y, x, 1], h)
            for sx, wx in _neighbours(x.astype("float32") + flow[y, x, 0], w)
        )

    return tl.Compute(image.shape, warped, "Y")


def pair_potential(X: Tensor) -> Tensor:
    """Lennard-Jones, with a soft core."""
    i, j = tl.ReduceAxis(X.shape[0], "i"), tl.ReduceAxis(X.shape[0], "j")
    near = (SIGMA**2 / (sum((X[i, c] - X[j, c]) ** 2 for c in range(3)) + CORE)) ** 3
    return tl.Compute((), lambda: tl.sum(tl.where(i != j, near * near - near, 0), [i, j]), "energy")


def linear_recurrence(decay: Tensor, X: Tensor) -> Tensor:
    return tl.Recurrence(X.shape, lambda H, t, c: decay[t, c] * H[t - 1, c] + X[t, c], name="H")


def forward_and_backward(workload: Workload) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the inputs."""
    *inputs, cotangent = (
        tl.Placeholder(operand.shape, operand.dtype, f"X{n}") for n, operand in enumerate(workload.operands)
    )
    result = globals()[workload.op](*inputs)
    gradients = tl.grad(result, [inputs[n] for n in variables(workload)], cotangent)
    return [result, *gradients], [*inputs, cotangent]
