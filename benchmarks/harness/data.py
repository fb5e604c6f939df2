"""Inputs and expected results. They are made once, and every worker loads the same bytes from files."""

from __future__ import annotations

import math
import pkgutil
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.formulas import formulas
from benchmarks.harness.job import Array
from benchmarks.programs import programs
from benchmarks.workloads import (
    GELU_ABSOLUTE_BOUND,
    IIR_GAIN,
    QUANTUM,
    ULP_BOUNDS,
    ZERO_POINTS,
    Operand,
    Workload,
)

ALIGNMENT = 64
_CHUNK = 1 << 16  # of elements compared at once, so that the temporaries stay in cache
_PROBE_SIZE = 1 << 18
_STORED_AS = {"qint8": np.int8, "quint8": np.uint8, "bfloat16": ml_dtypes.bfloat16}


def storage(operand: Operand) -> np.dtype[Any]:
    return np.dtype(_STORED_AS.get(operand.dtype, operand.dtype))


def size_in_bytes(operand: Operand) -> int:
    return math.prod(operand.shape) * storage(operand).itemsize


def allocate(operand: Operand) -> Array:
    """An aligned array whose pages exist, filled with bytes that are NaN in every float type."""
    size = size_in_bytes(operand)
    block = np.full(size + ALIGNMENT, 0xFF, np.uint8)
    return np.ndarray(operand.shape, storage(operand), block, -block.ctypes.data % ALIGNMENT)


def make_inputs(workload: Workload) -> list[Array]:
    rng = np.random.default_rng(0)

    def draw(operand: Operand) -> Array:
        if operand.pattern == "photo":
            return _photo(operand, rng)
        if operand.pattern == "coordinates":  # never on a sample, where rounding would decide a slope
            step = (operand.span[1] - operand.span[0]) / 1024
            return (np.floor(_photo(operand, rng) / step) + 0.5) * step
        if operand.pattern == "offsets":
            return np.linspace(*operand.span, *operand.shape).round().astype(storage(operand))
        if storage(operand).kind == "c":
            return _stored(rng.standard_normal((*operand.shape, 2)).view(np.complex128)[..., 0], operand)
        if operand.span is None:
            return _stored(rng.standard_normal(operand.shape, np.float32), operand)
        if storage(operand).kind in "iu" and operand.dtype not in ZERO_POINTS:
            return rng.integers(*operand.span, operand.shape, storage(operand))
        low, high = operand.span
        values = rng.random(operand.shape, np.float32)
        values *= high - low
        values += low
        return _stored(values, operand)

    return [draw(operand) for operand in workload.operands]


def _photo(operand: Operand, rng: np.random.Generator) -> Array:
    """Shading, edges and a little noise, since filters that look values up run slower on pure noise."""
    h, w, *channels = operand.shape
    y, x = (np.arange(size, dtype=np.float32) for size in (h, w))
    low, high = operand.span
    values = rng.random(operand.shape, np.float32)
    values *= 0.1
    for plane in np.moveaxis(values.reshape(h, w, math.prod(channels)), 2, 0):
        a, b = rng.uniform(5, 15, 2).tolist()
        plane += 0.3 + 0.3 * np.outer(np.sin(a * y / h), np.cos(b * x / w))
        plane += np.float32(0.3) * np.not_equal.outer(np.sin(3 * b * y / h) > 0, np.sin(5 * a * x / w) > 0)
    return _stored(low + np.clip(values, 0, 0.9999) * (high - low), operand)


def _stored(values: Array, operand: Operand) -> Array:
    if operand.dtype in ZERO_POINTS:
        limits = np.iinfo(storage(operand))
        values = np.clip(np.rint(values / QUANTUM) + ZERO_POINTS[operand.dtype], limits.min, limits.max)
    return np.asarray(values, storage(operand), "C")


def _exact(stored: Array, operand: Operand) -> Array:
    """The values in a type that is wide enough for the reference."""
    if operand.dtype in ZERO_POINTS:
        return (stored.astype(np.float64) - ZERO_POINTS[operand.dtype]) * QUANTUM
    return stored.astype(
        {"i": np.int32, "u": np.int32, "c": np.complex128}.get(stored.dtype.kind, np.float64)
    )


def _iir_blur(image: Array) -> Array:
    for rows in (image, image[::-1], image.T, image.T[::-1]):
        rows[0] *= IIR_GAIN
        for y in range(1, len(rows)):
            rows[y] = (1 - IIR_GAIN) * rows[y - 1] + IIR_GAIN * rows[y]
    return image


def reference(workload: Workload, inputs: list[Array]) -> Array:
    if workload.reference:
        return np.asarray(pkgutil.resolve_name(workload.reference)(*inputs, **workload.options))
    from scipy.special import erf  # slow to import, and most workers have no use for it

    known = formulas(np, erf) | programs(np) | {"iir_blur": _iir_blur, "peak": np.asarray, "copy": np.asarray}
    if workload.op in ("copy", "transpose"):  # large, and exact in their own type
        return known[workload.op](*inputs)
    return known[workload.op](*map(_exact, inputs, workload.operands), **workload.options)


def has_ulp_bound(workload: Workload) -> bool:
    return workload.op in ULP_BOUNDS and workload.result.dtype == "float32"


def save(workload: Workload, folder: Path) -> None:
    inputs = make_inputs(workload)
    for number, array in enumerate(inputs):
        array.tofile(folder / f"input{number}")
    _stored(reference(workload, inputs), workload.result).tofile(folder / "expected")
    if has_ulp_bound(workload):
        probe = _probe(workload.op)[: inputs[0].size]
        np.save(folder / "probe.npy", [probe, reference(workload, [probe])])


def _probe(op: str) -> Array:
    """Arguments well beyond the timed ones: [-30, 30] and small magnitudes, or 2**±100 for `log`."""
    rng = np.random.default_rng(1)
    if op == "log":
        halves = rng.uniform(0.5, 2, _PROBE_SIZE // 2), 2 ** rng.uniform(-100, 100, _PROBE_SIZE // 2)
    else:
        plain = rng.uniform(-30, 30, _PROBE_SIZE // 2)
        halves = plain, plain * 2 ** rng.uniform(-20, 0, plain.size)
    return np.stack(halves, axis=1).ravel().astype(np.float32)


def load_inputs(workload: Workload, folder: Path) -> list[Array]:
    inputs = [allocate(operand) for operand in workload.operands]
    for number, array in enumerate(inputs):
        with (folder / f"input{number}").open("rb") as file:
            file.readinto(array.reshape(-1).view(np.uint8).data)
    return inputs


def check(workload: Workload, folder: Path, found: Array) -> None:
    result = workload.result
    if found.shape != result.shape:
        raise ValueError(f"wrong shape: expected {result.shape}, found {found.shape}")
    expected, flat = np.memmap(folder / "expected", storage(result), "r"), found.reshape(-1)
    errors, magnitudes = [], []
    for start in range(0, flat.size, _CHUNK):
        want, got = (_exact(array[start : start + _CHUNK], result) for array in (expected, flat))
        errors.append(np.abs(got - want).max())
        magnitudes.append(np.abs(want).max())
    error = np.max(errors) / np.max(magnitudes)
    if not error <= workload.tolerance:
        raise ValueError(f"wrong result: the error is {error:.2g}, and {workload.tolerance:.2g} is allowed")


def worst_ulp(op: str, exact: Array, found: Array) -> float:
    error = np.nan_to_num(np.abs(found - exact), nan=np.inf)
    if op == "gelu":
        error[error <= GELU_ABSOLUTE_BOUND] = 0
    return float(np.max(error / np.spacing(np.abs(exact).astype(np.float32))))
