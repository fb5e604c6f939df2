"""Layers whose forward and backward passes are timed together.

The last operand of each is the cotangent. A contender gives the result, and the gradient by each other float.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness.job import Array
from benchmarks.workloads import Operand, Workload

SIGMA = 0.5  # where the pairwise potential crosses 0
CORE = 0.25  # added to each squared distance


def packed(results: Iterable[Any]) -> Array:
    """One array, in which each counts alike: its elements over the greatest, and the log of that."""
    parts = []
    for result in results:
        flat = np.asarray(result, np.float64).ravel()
        greatest = np.abs(flat).max()
        parts += [flat / greatest, [np.log(greatest) / 16]]
    return np.concatenate(parts)


def variables(workload: Workload) -> list[int]:
    """The positions of the operands that there is a gradient by."""
    return [n for n, operand in enumerate(workload.operands[:-1]) if operand.dtype == "float32"]


def _layer(op: str, inputs: Sequence[Operand], result: tuple[int, ...], tolerance: float = 2e-5) -> Workload:
    shapes = [result, *(operand.shape for operand in inputs if operand.dtype == "float32")]
    whole = Operand((sum(math.prod(shape) + 1 for shape in shapes),))
    reference = "benchmarks.training.with_torch:expected"
    return Workload(
        op, {}, (*inputs, Operand(result)), whole, tolerance, options={"name": op}, reference=reference
    )


def _weights(*shape: int) -> Operand:
    return Operand(shape, span=(-0.05, 0.05))


def standard(scale: int = 1) -> dict[str, Workload]:
    """Those that PyTorch has operators for. `scale` divides the larger sizes, for tests."""
    rows, width, side = 4096 // scale, 1024 // scale, 32 // min(scale, 8)
    tokens, hidden = Operand((width // 4, width // 2)), 2 * width
    heads, images = Operand((8, 512 // scale, 64)), Operand((8, side, side, 64))
    labels = Operand((rows,), "int64", (0, 1000))
    layers = [
        _layer("layer_norm", [Operand((rows, width)), *[Operand((width,))] * 2], (rows, width)),
        _layer("cross_entropy", [Operand((rows, 1000)), labels], ()),
        _layer(
            "gelu_mlp",
            [
                tokens,
                *(
                    _weights(*x)
                    for x in [(width // 2, hidden), (hidden,), (hidden, width // 2), (width // 2,)]
                ),
            ],
            tokens.shape,
        ),
        _layer("convolution", [images, _weights(3, 3, 64, 64), _weights(64)], images.shape),
        _layer("attention", [heads] * 3, heads.shape),
    ]
    return {layer.op: layer for layer in layers}


def composed(scale: int = 1) -> dict[str, Workload]:
    """Those that it has to compose. The tolerances allow for coordinates in float32."""
    h, w, steps = 512 // scale, 768 // scale, (2048 // scale, 512 // scale)
    guide = Operand((h, w), span=(0, 1), pattern="coordinates")
    flow = Operand((h, w, 2), span=(-8, 8), pattern="coordinates")
    layers = [
        _layer("bilateral_slice", [Operand((16, 16, 8, 3, 4)), guide, Operand((h, w, 3))], (h, w, 3), 1e-4),
        _layer("flow_warp", [Operand((3, h, w)), flow], (3, h, w), 2e-4),
        _layer("pair_potential", [Operand((2048 // scale, 3), span=(0, 8))], (), 1e-4),
        _layer("linear_recurrence", [Operand(steps, span=(0.5, 1)), Operand(steps)], steps),
    ]
    return {layer.op: layer for layer in layers}
