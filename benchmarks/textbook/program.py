"""A NumPy function, with the arguments to call it on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Maker = Callable[[np.random.Generator, int], tuple[Any, ...]]


@dataclass(frozen=True)
class Program:
    function: Callable[..., Any]
    make: Maker
    size: int  # at which it is timed
    small: int  # at which Python can check it
    is_vectorized: bool  # so NumPy alone is worth timing

    def arguments(self, size: int) -> tuple[Any, ...]:
        return self.make(np.random.default_rng(0), size)


def collecting(programs: dict[str, Program], whole_arrays: bool = False) -> Callable[..., Any]:
    def program(
        make: Maker, size: int, small: int = 30, whole_arrays: bool = whole_arrays
    ) -> Callable[..., Any]:
        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            programs[function.__name__] = Program(function, make, size, small, whole_arrays)
            return function

        return register

    return program


def dominant(rng: np.random.Generator, n: int) -> np.ndarray:
    """Symmetric, and positive definite by its diagonal."""
    a = rng.random((n, n))
    return a + a.T + 2 * n * np.eye(n)


def sparse_graph(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the neighbours, with 1 to 15 of those for each vertex."""
    offsets = np.concatenate([[0], np.cumsum(rng.integers(1, 16, n))])
    return offsets, rng.integers(0, n, offsets[-1])


def letters(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.integers(0, 4, n).astype(np.uint8)
