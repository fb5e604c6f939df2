"""Derive the polynomials and constants of `tensorlang/mathlib/coefficients.py`, and write that file.

    python tools/derive_coefficients.py

Each polynomial is the weighted minimax fit with the fewest terms that meet its tolerance.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = Path(__file__).parent.parent / "tensorlang" / "mathlib" / "coefficients.py"
PRECISIONS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53, "twice float64": 106}
WORKING_BITS = 200
GRID_POINTS = 400
TWO_OVER_PI_BITS = 1200  # the greatest float64 exponent, and the bits that a reduction reads beyond it

HEADER = '''"""Written by tools/derive_coefficients.py. Change that script, not this file.

A polynomial lists its coefficients from the constant term up, for each type of result. Those for the narrow
floats are evaluated in float32.
"""

Polynomials = dict[str, tuple[float, ...]]

# fmt: off
'''


def _tolerances(units: float) -> dict[str, float]:
    return {name: units * 2.0**-bits for name, bits in PRECISIONS.items() if bits <= 53}


@dataclass(frozen=True)
class Fit:
    """P(t) approximates `function(t)`; an error in P, times `weight(t)`, is the error of the result."""

    name: str
    meaning: str
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    interval: tuple[float, float]
    tolerances: dict[str, float] = field(default_factory=lambda: _tolerances(0.3))


def _of_square(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda z: function(mp.sqrt(z))


def _of_fraction(function: Callable[[mpf, mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda s: function((s + 1) / 2, 4 * (1 + s) / (1 - s))


def _scaled_erfc(x: mpf) -> mpf:
    return (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x)


def _log_gamma_ratio(s: mpf) -> mpf:
    x = 1.5 * (1 + s) / (1 - s)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def _stirling_rest(x: mpf) -> mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


# A little wider than ln(2) / 2 and pi / 4, since the multiple to take away is itself rounded.
EXP_REACH, TRIG_REACH = 0.3467, 0.7905

FITS = (
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        (-EXP_REACH, EXP_REACH),
    ),
    Fit("EXP2", "2**r = 1 + r P(r)", lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, (-0.5, 0.5)),
    Fit(
        "EXPM1",
        "expm1(r) = r + r**2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        (-EXP_REACH, EXP_REACH),
    ),
    Fit(
        "EXP_RATIO",
        "exp(r) = (b + r) / (b - r), where b = 2 + r**2 P(r**2)",
        _of_square(lambda r: (r * mp.coth(r / 2) - 2) / r**2),
        _of_square(lambda r: r**3 / 2),
        (0, EXP_REACH**2),
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2)",
        _of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2,
        (0, 0.1716**2),
    ),
    Fit(
        "LOG_EXTENDED",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s**3 + s**5 P(s**2)",
        _of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z**2 / 2,
        (0, 0.1716**2),
        {"float64": 2.0**-66},
    ),
    Fit(
        "LOG2_FOR_POWER",
        "log2((1 + s) / (1 - s)) = s P(s**2), as closely as a power in float32 needs",
        _of_square(lambda s: 2 * mp.atanh(s) / s / mp.ln2),
        lambda z: mp.ln2 / 2,
        (0, 0.1716**2),
        {"float64": 2.0**-35},
    ),
    Fit(
        "EXP2_FOR_POWER",
        "2**r = 1 + r P(r), likewise",
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
        (-0.5, 0.5),
        {"float64": 2.0**-28},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r**3 P(r**2)",
        _of_square(lambda r: (mp.sin(r) - r) / r**3),
        _of_square(lambda r: r**3 / mp.sin(r)),
        (0, TRIG_REACH**2),
    ),
    Fit(
        "COS",
        "cos(r) = 1 + r**2 P(r**2)",
        _of_square(lambda r: (mp.cos(r) - 1) / r**2),
        _of_square(lambda r: r**2 / mp.cos(r)),
        (0, TRIG_REACH**2),
    ),
    Fit(
        "ATAN",
        "atan(t) = t + t**3 P(t**2), for t up to 1",
        _of_square(lambda t: (mp.atan(t) - t) / t**3),
        _of_square(lambda t: t**3 / mp.atan(t)),
        (0, 1),
    ),
    Fit(
        "ASIN",
        "asin(t) = t + t**3 P(t**2), for t up to 1/2",
        _of_square(lambda t: (mp.asin(t) - t) / t**3),
        _of_square(lambda t: 2 * t**3 / mp.asin(t)),  # doubled and taken from pi/2, it counts twice
        (0, 0.25),
    ),
    Fit(
        "ERF",
        "erf(x) = x + x P(x**2), for x up to 1",
        _of_square(lambda x: mp.erf(x) / x - 1),
        _of_square(lambda x: x / mp.erf(x)),
        (0, 1),
    ),
    Fit(
        "ERF_TAIL",
        "erf(1 + t) = 1 - 2**P(t), for t up to 5",
        lambda t: mp.log(mp.erfc(1 + t), 2),
        lambda t: mp.erfc(1 + t) * mp.ln2,
        (0, 5),
    ),
    Fit(
        "NORMAL_TAIL",
        "the normal distribution holds 2**(a P(a) - 1) beyond a, for a up to 6",
        lambda a: (mp.log(mp.ncdf(-a), 2) + 1) / a,
        lambda a: a * mp.ncdf(-a) * mp.ln2 * max(a, 0.5),  # gelu multiplies it by a
        (0, 6),
        {"float32": 2e-7},
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x**2) (1 + t P(2 t - 1)) / (1 + 2 x), where t = x / (x + 4), for x up to 28",
        _of_fraction(lambda t, x: (_scaled_erfc(x) - 1) / t),
        _of_fraction(lambda t, x: t / _scaled_erfc(x)),
        (-1, 0.75),
    ),
    Fit(
        "LOG_GAMMA",
        "gammaln(x) = (x - 1) (x - 2) (1/2 + P((x - 3/2) / (x + 3/2))), for x from 1/2 to 4",
        lambda s: _log_gamma_ratio(s) - 0.5,
        lambda s: 1 / _log_gamma_ratio(s),
        (-0.5, 0.4546),
    ),
    Fit(
        "STIRLING",
        "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x**2) / x, for x from 4 on",
        _of_square(lambda r: _stirling_rest(1 / r) / r),
        _of_square(lambda r: r / 1.79),  # gammaln(4)
        (0, 1 / 16),
    ),
    Fit(
        "RECIPROCAL_GAMMA",
        "1 / gamma(1 + e) = 1 + e P(e), for e up to 1/2. Each coefficient is the sum of two in a row",
        lambda e: (mp.rgamma(1 + e) - 1) / e,
        lambda e: abs(e) * mp.gamma(1 + e),
        (-0.5, 0.5),
        {"twice float64": 2.0**-107},
    ),
    Fit(
        "SINC",
        "sin(pi e) / pi = e + e**3 P(e**2), for e up to 1/2",
        _of_square(lambda e: (mp.sinpi(e) / mp.pi - e) / e**3),
        _of_square(lambda e: mp.pi * e**3 / mp.sinpi(e)),
        (0, 0.25),
    ),
)

Sample = tuple[mpf, mpf, mpf]  # a point, the function there, and the weight


def minimax(samples: Sequence[Sample], terms: int) -> tuple[list[mpf], mpf]:
    """Remez's exchange on a grid: the coefficients, and their greatest weighted error."""
    reference = [(2 * n + 1) * len(samples) // (2 * terms + 2) for n in range(terms + 1)]
    while True:
        chosen = [samples[position] for position in reference]
        rows = [[t**k for k in range(terms)] + [(-1) ** n / w] for n, (t, _, w) in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(rows, [value for _, value, _ in chosen])
        errors = [(value - mp.polyval(coefficients[::-1], t)) * w for t, value, w in samples]
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level):
            return coefficients, worst
        reference = _alternating_peaks(errors, terms + 1)


def _alternating_peaks(errors: Sequence[mpf], count: int) -> list[int]:
    runs = itertools.groupby(enumerate(errors), lambda entry: entry[1] > 0)
    peaks = [max((abs(error), position) for position, error in run) for _, run in runs]
    while len(peaks) > count:
        least = peaks.index(min(peaks))
        if len(peaks) == count + 1 or least in (0, len(peaks) - 1):
            peaks.pop(0 if peaks[0] < peaks[-1] else -1)
        else:  # its neighbours have one sign, so only the greater stays
            peaks[least - 1 : least + 2] = [max(peaks[least - 1], peaks[least + 1])]
    return [position for _, position in peaks]


def rounded(value: mpf, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def rounded_fit(samples: Sequence[Sample], terms: int, bits: int) -> list[float]:
    """Round one coefficient at a time, and fit the rest again to make up for it."""
    if bits > 53:  # two floats for each, which leave nothing to make up for
        return [part for c in minimax(samples, terms)[0] for part in (float(c), float(c - float(c)))]
    coefficients = []
    for left in range(terms, 0, -1):
        lowest = rounded(minimax(samples, left)[0][0], bits)
        coefficients.append(lowest)
        samples = [(t, (value - lowest) / t, w * abs(t)) for t, value, w in samples]
    return coefficients


def derive(fit: Fit, types: Sequence[str] = tuple(PRECISIONS)) -> Iterator[tuple[str, list[float]]]:
    """The polynomial for each of those types that the fit serves."""
    with mp.workprec(WORKING_BITS):
        low, high = fit.interval
        cosines = [mp.cospi((n + mpf(0.5)) / GRID_POINTS) for n in range(GRID_POINTS)]
        points = [low + (high - low) * (1 - cosine) / 2 for cosine in cosines]
        samples = [(t, fit.function(t), fit.weight(t)) for t in points]
        terms = 1
        for name in filter(fit.tolerances.__contains__, types):
            while minimax(samples, terms)[1] > fit.tolerances[name]:
                terms += 1
            yield name, rounded_fit(samples, terms, max(PRECISIONS[name], 24))


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, 108, initial_indent=" " * indent, subsequent_indent=" " * indent)


def _polynomial_lines(fit: Fit) -> Iterator[str]:
    yield f"# {fit.meaning}"
    yield f"{fit.name}: Polynomials = {{"
    for name, coefficients in derive(fit):
        yield f'    "{name}": ('
        yield from _wrapped(
            " ".join(f"{c!r}," if PRECISIONS[name] > 24 else f"{c:.9g}," for c in coefficients), 8
        )
        yield "    ),"
    yield "}\n"


def _constant_lines() -> Iterator[str]:
    yield "# Each constant is its integer divided by 2**FRACTION_BITS."
    yield f"FRACTION_BITS = {TWO_OVER_PI_BITS}"
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        for name, value in (("LN2", mp.ln2), ("TWO_OVER_PI", 2 / mp.pi)):
            yield f"{name} = int("
            yield from (
                f'    "{part}"' for part in textwrap.wrap(f"{int(value * 2**TWO_OVER_PI_BITS):x}", 100)
            )
            yield "    , 16)"


if __name__ == "__main__":
    lines = [*itertools.chain.from_iterable(map(_polynomial_lines, FITS)), *_constant_lines()]
    OUTPUT.write_text(HEADER + "\n".join(lines) + "\n")
