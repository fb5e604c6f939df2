"""Random numbers in NumPy. Their bits define them, so the normal takes the coefficients of the kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlang.mathlib.coefficients import LOG, SINC

_ROTATIONS = 13, 15, 26, 6, 17, 29, 16, 24


def threefry(key: Any, counter: Any) -> Any:
    k0, k1, x0, x1 = ((pair >> shift).astype(np.uint32) for pair in (key, counter) for shift in (0, 32))
    keys = k0, k1, k0 ^ k1 ^ 0x1BD11BDA
    for step in range(21):
        if step % 4 == 0:
            x0, x1 = x0 + keys[step // 4 % 3], x1 + keys[(step // 4 + 1) % 3] + step // 4
        if step < 20:
            x0 = x0 + x1
            x1 = x0 ^ (x1 << _ROTATIONS[step % 8] | x1 >> 32 - _ROTATIONS[step % 8])
    return x1.astype(np.uint64) << 32 | x0


def box_muller(u: Any, v: Any) -> Any:
    def series(x: Any, *coefficients: float) -> Any:
        return np.polyval(np.array(coefficients[::-1], x.dtype), x * x) * x

    m, e = np.frexp(u)
    is_low = m < u.dtype.type(math.sqrt(0.5))
    f, e = np.where(is_low, 2 * m, m) - 1, (e - is_low).astype(u.dtype)
    minus_log = e * -math.log(2) - series(f / (f + 2), 2, *LOG[u.dtype.name])
    return np.sqrt(minus_log * (2 * math.pi**2)) * series(v, 1, *SINC[v.dtype.name])
