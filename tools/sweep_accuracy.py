"""Find each function's worst error over all 2**32 float32 inputs.

    python -m tools.sweep_accuracy [exp log ...] [--type float16] [--without-fma] [--step N]

One kernel computes the function in float32 and in float64, and the distance between the two. The tests hold
the float64 version to a few ULP of mpmath, which is 1e-8 ULP of a float32. mpmath then measures the worst
input again. A function takes about half a minute of one core.

A narrow float is tried on all its inputs too, and float64 on a sample. The exit status is 1 if a bound fails.
"""

from __future__ import annotations

import argparse
import dataclasses
import math
import sys
from typing import Any, NamedTuple

import numpy as np

import tensorlang as tl
from tensorlang.runtime.host import host_target
from tensorlang.target import Target
from tests.mathlib import truth

CHUNK = 1 << 16  # so that the inputs and their errors stay in the cache


class Worst(NamedTuple):
    error: float  # in ULP; for gelu, the absolute error, among those that exceed its bound in ULP
    input: Any


def _error(name: str, x: Any) -> Any:
    function = getattr(tl, name)
    found, wanted = function(x).astype("float64"), function(x.astype("float64"))
    rounded = wanted.astype("float32").astype("float64")
    binade = (wanted.view("int64") & 0x7FF << 52).view("float64")
    distance = abs(found - wanted)
    error = distance / tl.maximum(binade, 2.0**-126) * 2.0**23
    if name == "gelu":
        error = tl.where(error > truth.bound(name, np.float32), distance, 0)
    is_special = ~tl.isfinite(rounded) | ~tl.isfinite(found) | (wanted == 0)
    agrees = (found.view("int64") == rounded.view("int64")) | (tl.isnan(found) & tl.isnan(rounded))
    return tl.where(is_special, tl.where(agrees, 0, math.inf), error).astype("float32")


def sweep(name: str, target: Target, step: int = 1) -> Worst:
    """Over every `step`th bit pattern."""
    X = tl.Placeholder(CHUNK, name="X")
    kernel = tl.build(tl.Compute(CHUNK, lambda i: _error(name, X[i])), [X], target=target)
    offsets = np.arange(CHUNK, dtype=np.uint32) * np.uint32(step)
    bits, errors = np.empty_like(offsets), np.empty(CHUNK, np.float32)
    worst = Worst(0.0, np.float32(0))
    for start in range(0, 1 << 32, CHUNK * step):
        inputs = np.add(offsets, np.uint32(start), out=bits).view(np.float32)
        position = kernel(inputs, errors).argmax()
        if errors[position] > worst.error:
            worst = Worst(float(errors[position]), inputs[position])
    return worst


def by_reference(name: str, x: Any, target: Target) -> Worst:
    """Against mpmath. NumPy's float64 is close enough for a narrow float, and much quicker."""
    X = tl.Placeholder("N", x.dtype, name="X")
    found = tl.build(tl.Compute("N", lambda i: getattr(tl, name)(X[i])), [X], target=target)(x)
    in_numpy, in_mpmath = truth.ESTIMATES[name]
    wanted = truth.in_float64(in_numpy, x)
    rest = truth.in_mpmath(in_mpmath, wanted, x) if x.itemsize > 2 else 0.0
    errors = truth.ulp_errors(found, wanted, rest)
    if name == "gelu":
        with np.errstate(invalid="ignore"):
            distance = np.nan_to_num(abs(found.astype(np.float64) - wanted - rest), nan=math.inf)
        errors = np.where(errors > truth.bound(name, x.dtype), distance, 0)
    return Worst(float(errors.max()), x[errors.argmax()])


def limit(name: str, dtype: Any) -> float:
    return truth.GELU_ABSOLUTE if name == "gelu" else truth.bound(name, dtype)


def measure(name: str, dtype: np.dtype[Any], target: Target, step: int = 1) -> Worst:
    if dtype != np.float32:
        inputs = truth.hard_inputs(dtype, 5000) if dtype == np.float64 else truth.every_value(dtype)
        return by_reference(name, inputs[::step], target)
    worst = sweep(name, target, step)
    confirmed = by_reference(name, np.array([worst.input]), target)
    if not math.isclose(confirmed.error, worst.error, rel_tol=1e-4):
        raise AssertionError(f"the sweep of {name} found {worst}, but mpmath finds {confirmed}")
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(truth.ESTIMATES), metavar="function")
    parser.add_argument("--type", choices=["float32", "float16", "bfloat16", "float64"], default="float32")
    parser.add_argument("--without-fma", action="store_true", help="round as an x86 CPU without FMA does")
    parser.add_argument("--step", type=int, default=1, help="try only every Nth input")
    options = parser.parse_args()
    if unknown := set(options.names) - set(truth.ESTIMATES):
        parser.error(f"cannot sweep {', '.join(sorted(unknown))}; choose from {', '.join(truth.ESTIMATES)}")
    target = host_target()
    if options.without_fma:  # AVX-512 would bring FMA back
        kept = {name for name in target.features if not name.startswith(("fma", "avx512", "avx10"))}
        target = dataclasses.replace(target, features=frozenset(kept))
    failed = False
    for name in options.names:
        worst = measure(name, np.dtype(options.type), target, options.step)
        unit = "absolute" if name == "gelu" else "ULP"
        print(f"{name:10} {worst.error:.4g} {unit} at {worst.input!s}", flush=True)
        failed |= worst.error > limit(name, options.type)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
