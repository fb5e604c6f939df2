"""Random numbers as pure functions: the Threefry-2x32 generator with 20 rounds, and the normal distribution.

The generator is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
It only adds, rotates and xors 32-bit words, which every vector unit does at full width.

Stored seeds depend on every bit here. So no product is fused with a sum, which only some CPUs could do, and
the logarithm and the sine are not the ones that the other functions use.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tensorlang.ir.types import UINT32, UINT64
from tensorlang.mathlib.coefficients import LOG, SINC
from tensorlang.mathlib.floats import MathContext
from tensorlang.mathlib.lane import Lane, call
from tensorlang.mathlib.logarithm import decompose

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA


def threefry(context: MathContext, key: Lane, counter: Lane) -> Lane:
    """Each uint64 holds two words, of which the first is the low one."""
    keys = [*_words(key)]
    keys.append(keys[0] ^ keys[1] ^ _KEY_PARITY)
    a, b = _words(counter)
    a, b = a + keys[0], b + keys[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a += b
            b = (b << rotation | b >> (32 - rotation)) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a.astype(UINT64) | b.astype(UINT64) << 32


def box_muller(context: MathContext, u: Lane, v: Lane) -> Lane:
    """`sqrt(-2 log(u)) sin(pi v)`, for `u` in (0, 1] and `v` within 1/2 of 0."""
    e, f = decompose(u)
    s = f / (f + 2)
    minus_log = e * -math.log(2) - s * _unfused(s * s, (2, *LOG[str(u.dtype)]))
    sine_over_pi = v * _unfused(v * v, (1, *SINC[str(v.dtype)]))
    return call("sqrt", minus_log * (2 * math.pi**2)) * sine_over_pi


def _words(pair: Lane) -> tuple[Lane, Lane]:
    return pair.astype(UINT32), (pair >> 32).astype(UINT32)


def _unfused(x: Lane, coefficients: Sequence[float]) -> Lane:
    highest, *others = reversed(coefficients)
    return functools.reduce(lambda total, term: total * x + term, others, x.like(highest))
