"""The jit suite's programs: plain NumPy, which tensorlang, JAX and torch.compile all get as it is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from benchmarks.workloads import EPSILON

Array = Any  # of NumPy or JAX
RATE, VOLATILITY = 0.02, 0.3


def programs(np: Any) -> dict[str, Callable[..., Any]]:
    """By operation, where `np` is `numpy` or `jax.numpy`."""

    def softmax(x: Array) -> Array:
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
        centered = x - x.mean(axis=-1, keepdims=True)
        variance = (centered**2).mean(axis=-1, keepdims=True)
        return centered / np.sqrt(variance + EPSILON) * gain + bias

    def log_sum_exp(x: Array) -> Array:
        peak = x.max(axis=-1)
        return peak + np.log(np.exp(x - peak[:, None]).sum(axis=-1))

    def gelu_mlp(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
        h = x @ w1 + b1
        h = 0.5 * h * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
        return h @ w2 + b2

    def attention(q: Array, k: Array, v: Array) -> Array:
        return softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v

    def normal_cdf(d: Array) -> Array:
        """Formula 26.2.17 of Abramowitz and Stegun, since NumPy has no erf."""
        k = 1 / (1 + 0.2316419 * np.abs(d))
        series = k * (
            0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429)))
        )
        tail = np.exp(-0.5 * d * d) * series * (1 / math.sqrt(2 * math.pi))
        return np.where(d > 0, 1 - tail, tail)

    def black_scholes(price: Array, strike: Array, years: Array) -> tuple[Array, Array]:
        spread = VOLATILITY * np.sqrt(years)
        d1 = (np.log(price / strike) + (RATE + 0.5 * VOLATILITY**2) * years) / spread
        n1, n2 = normal_cdf(d1), normal_cdf(d1 - spread)
        discounted = strike * np.exp(-RATE * years)
        return price * n1 - discounted * n2, discounted * (1 - n2) - price * (1 - n1)

    def jacobi(u: Array) -> Array:
        return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    def distances(a: Array, b: Array) -> Array:
        return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=-1))

    def there_and_back(x: Array) -> Array:
        return np.transpose(np.transpose(x, (0, 2, 3, 1)), (0, 3, 1, 2)) + 1

    def shade(image: Array, light: Array) -> Array:
        return image + light

    every = softmax, layer_norm, log_sum_exp, gelu_mlp, attention, black_scholes, jacobi, distances
    return {f"numpy_{each.__name__}": each for each in (*every, there_and_back, shade)}
