"""Find each function's worst error over all 2**32 float32 inputs.

    python -m tools.sweep_accuracy [exp log ...] [--without-fma] [--step N]

One kernel computes the function in float32 and in float64, and the distance between the two. The tests hold
the float64 version to a few ULP of mpmath, which is 1e-8 ULP of a float32. mpmath then measures the worst
input again. It takes about five minutes of one core, and fails if a bound does not hold.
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
    input: np.float32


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


def by_mpmath(name: str, worst: Worst, target: Target) -> float:
    X = tl.Placeholder(1, name="X")
    x = np.array([worst.input])
    found = tl.build(tl.Compute(1, lambda i: getattr(tl, name)(X[i])), [X], target=target)(x)
    in_numpy, in_mpmath = truth.ESTIMATES[name]
    wanted = truth.in_float64(in_numpy, x)
    rest = truth.in_mpmath(in_mpmath, wanted, x)
    return float((abs(found - wanted - rest) if name == "gelu" else truth.ulp_errors(found, wanted, rest))[0])


def limit(name: str) -> float:
    return truth.GELU_ABSOLUTE if name == "gelu" else truth.bound(name, np.float32)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(truth.ESTIMATES), metavar="function")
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
        worst = sweep(name, target, options.step)
        unit, confirmed = "absolute" if name == "gelu" else "ULP", by_mpmath(name, worst, target)
        print(f"{name:10} {worst.error:.4g} {unit} at {worst.input!s}; mpmath: {confirmed:.4g}", flush=True)
        failed |= max(worst.error, confirmed) > limit(name)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
