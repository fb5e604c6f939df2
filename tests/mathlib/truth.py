"""References that share no code with tensorlang, and inputs that are hard on them."""

import functools
import math

import ml_dtypes
import mpmath
import numpy as np
import scipy.special

from tensorlang import QuantizedArray

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NARROW = [np.dtype(np.float16), BFLOAT16]
GELU_ABSOLUTE = 5e-7

_erf, _erfc = (np.vectorize(f, [float]) for f in (math.erf, math.erfc))


def _gammaln(x):
    """SciPy's overflows for a subnormal number."""
    return np.where(abs(x) < 1e-300, -np.log(abs(x)), scipy.special.gammaln(x))


# Each estimate in NumPy's float64, and in mpmath.
ESTIMATES = {
    "exp": (np.exp, mpmath.exp),
    "exp2": (np.exp2, lambda x: 2**x),
    "expm1": (np.expm1, mpmath.expm1),
    "log": (np.log, mpmath.log),
    "log2": (np.log2, lambda x: mpmath.log(x, 2)),
    "log10": (np.log10, mpmath.log10),
    "log1p": (np.log1p, mpmath.log1p),
    "sin": (np.sin, mpmath.sin),
    "cos": (np.cos, mpmath.cos),
    "tan": (np.tan, mpmath.tan),
    "arcsin": (np.arcsin, mpmath.asin),
    "arccos": (np.arccos, mpmath.acos),
    "arctan": (np.arctan, mpmath.atan),
    "sinh": (np.sinh, mpmath.sinh),
    "cosh": (np.cosh, mpmath.cosh),
    "arcsinh": (np.arcsinh, mpmath.asinh),
    "arccosh": (np.arccosh, mpmath.acosh),
    "arctanh": (np.arctanh, mpmath.atanh),
    "tanh": (np.tanh, mpmath.tanh),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), lambda x: 1 / (1 + mpmath.exp(-x))),
    "erf": (_erf, mpmath.erf),
    "erfc": (_erfc, mpmath.erfc),
    "gammaln": (_gammaln, lambda x: mpmath.re(mpmath.loggamma(x))),
    "gelu": (lambda x: 0.5 * x * _erfc(-x / math.sqrt(2)), lambda x: x * mpmath.ncdf(min(x, 99))),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))),
    "elu": (lambda x: np.where(x > 0, x, np.expm1(x)), lambda x: x if x > 0 else mpmath.expm1(x)),
    "hardswish": (lambda x: x * (np.clip(x + 3, 0, 6) / 6), lambda x: x * min(max(x + 3, 0), 6) / 6),
}


def bound(name, dtype):
    """In ULP."""
    return 1 if np.dtype(dtype).itemsize == 2 else {"exp": 2, "log": 2, "gelu": 4}.get(name, 3)


def in_float64(function, *arrays):
    with np.errstate(all="ignore"):
        return np.asarray(function(*(array.astype(np.float64) for array in arrays)))


def in_mpmath(function, nearest, *arrays):
    """What the true values have beyond their float64 estimates. Where those are 0 or not finite, nothing."""
    rest = np.zeros(len(nearest))
    with mpmath.workprec(120):
        for n in np.flatnonzero(np.isfinite([nearest, *arrays]).all(0) & (nearest != 0)):
            rest[n] = function(*(mpmath.mpf(float(array[n])) for array in arrays)) - float(nearest[n])
    return rest


def ulp_errors(found, wanted, rest=0.0, absolute=0.0):
    """The errors from `wanted + rest`. A wrong NaN, infinity or sign of zero is infinitely wrong."""
    info = ml_dtypes.finfo(found.dtype)
    with np.errstate(all="ignore"):
        wide, rounded = found.astype(np.float64), wanted.astype(found.dtype).astype(np.float64)
        exponent = np.where(wanted == 0, info.minexp, np.maximum(np.frexp(wanted)[1] - 1, info.minexp))
        distance = np.abs(wide - wanted - rest)
        errors = np.where(distance <= absolute, 0, distance / np.ldexp(1.0, exponent - info.nmant))
    errors = np.where(np.isfinite(rounded), errors, np.where(wide == rounded, 0, np.inf))
    errors = np.where((wanted == 0) & (np.signbit(wide) != np.signbit(wanted)), np.inf, errors)
    return np.where(np.isnan(wanted) != np.isnan(wide), np.inf, np.where(np.isnan(wide), 0, errors))


def assert_within(limit, errors, found, *arrays, name):
    worst = np.unravel_index(np.argmax(errors), errors.shape)
    place = [array[worst] for array in arrays]
    assert errors[worst] <= limit, f"{name} at {place} gives {found[worst]!r}, {errors[worst]} ULP off"


def assert_same_bits(found, wanted):
    """Any NaN will do for any other."""
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    bits = f"u{found.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (found.view(bits) != wanted.view(bits)) & ~((found != found) & (wanted != wanted))
    assert not wrong.any(), f"at {np.argwhere(wrong)[:3]}: {found[wrong][:3]}, not {wanted[wrong][:3]}"


def every_value(dtype):
    dtype = np.dtype(dtype)
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def random_bits(rng, shape, dtype):
    dtype = np.dtype(dtype)
    return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)


def special_values(dtype):
    info = ml_dtypes.finfo(dtype)
    ends = [info.smallest_subnormal, info.smallest_normal, info.eps, info.max]
    sizes = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 2.0**info.nmant + 1, *map(float, ends), np.inf, np.nan])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@functools.cache
def hard_inputs(dtype, count):
    """About `count` of each: any bits, any moderate size, and neighbours of where an algorithm changes."""
    rng, info = np.random.default_rng(4), np.finfo(dtype)
    exponents = np.array([info.maxexp, info.maxexp - 3, info.minexp, info.minexp - info.nmant - 1])
    edges = [*exponents, *exponents * math.log(2), 0.5**0.5, 2**0.5, 1, 3, 4, 6, 2**16, 2**20]
    # The closest that a float32 and a float64 come to a multiple of pi/2.
    edges += [16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    turns = np.rint(2 ** rng.uniform(0, 22, count // 2)) * (math.pi / 2)
    with np.errstate(all="ignore"):
        steps = 1 + np.arange(-3, 4) * float(info.eps)
        near = np.outer([*edges, *np.negative(edges)], steps).ravel()
        moderate = rng.choice([-1, 1], count) * 2 ** rng.uniform(-12, 10, count)
        parts = [near, turns, moderate, rng.uniform(-2, 2, count), 1 + moderate[: count // 4] / 1024]
        parts = [part.astype(dtype) for part in parts]
    return np.concatenate([special_values(dtype), *parts, random_bits(rng, (count,), dtype)])


def every_code(dtype):
    return QuantizedArray(every_value(dtype.numpy), dtype)


def dequantize(array):
    return (array.data.astype(np.float32) - array.dtype.zero_point) * np.float32(array.dtype.scale)


def quantize(real, dtype):
    """The raw integers."""
    info = np.iinfo(dtype.numpy)
    with np.errstate(all="ignore"):
        steps = np.where(np.isnan(real), 0, np.rint(real / dtype.scale))
    return np.clip(steps + dtype.zero_point, info.min, info.max).astype(dtype.numpy)
