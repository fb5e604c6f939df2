"""Masks, arrays of indices, and shapes that depend on data."""
# ruff: noqa: E501

import numpy as np
import pytest

import tensorlang as tl
from tests.tracing.differential import agree, function_of

DATA = np.random.default_rng(0)
ARGUMENTS = {
    "x": DATA.integers(-4, 5, (4, 5)).astype(float),
    "v": np.float32([3, -1, 0, 2, -5]),
    "r": np.array([3, 0, -1, 0]),
    "c": np.int32([4, 1, 2, 1]),
    "b": DATA.integers(0, 9, (3, 4, 5)).astype(np.int16),
}

FUSED = """
x[r, c], x[r[:, None], c], b[:, r, c], b[1, :, c], b[[0, 2], :, [1, 1]], b[..., r, None, c], x[np.ix_(r, c)]
y = x + 0; y[r, c] = v[:4]; z = x * 2; z[r] = v; z[:, c] += 1; z[[0, 1]] = z[[1, 0]]; y, z
y = b + 0; y[[0, 2], :, [1, 1]] = x[:2, :4]; y[1:, r, c] = 7; y[0][r, 2] = c; y
y = x + 0; np.add.at(y, (r, c), v[:4]); np.maximum.at(y, r, v); np.subtract.at(y, [1, 1], 2); y
y = np.ones(5, int); np.multiply.at(y, c, r); y, np.bincount(c, minlength=5), np.bincount(c, v[:4], 7)
y = x + 0; m = x > 0; y[m] = np.sqrt(x[m]) + y[m]; y[~m] *= 2; y[x == 0] = x[x == 0] - 1; y
y = x + 0; y[r > 0] = v; y[:, v < 0] += x[:, v < 0] * r[:, None]; y[np.where(x < -2)] = 9; y
z = b * 1; z[:, x > 0] += b[:, x > 0] // 2; z[b[..., 0] > 4] = v; z
m = x > 0; x[m].sum(), x[m].mean(), x[m].max(), b[b > 3].min(), x[m].prod(), x[m].std(), (x[m] > 1).all()
x[r >= 0].mean(0), x[:, v > 0].sum(1, keepdims=True), x[r >= 0].sum(1).max(), x[r >= 0][:, 1].sum()
b[:, x > 0].var(), b[:, x > 0].max(1), np.sum(x[x > 0] * b[0][x > 0]), x[x > 99].sum(), x[x > 99].mean()
v[(9 * c)[c < 0]].sum(), v[c[r >= 0]].sum(), np.bincount(c[r >= 0], minlength=5)
y = v + 0; y[c[r >= 0]] = x[r >= 0, 0]; np.add.at(y, c[r < 1], r[r < 1]); y
np.take_along_axis(x, c[:, None], 1), np.diag(v), np.diag(v, -1), np.diag(x, 1), x.trace(), b.diagonal(0, 2, 0)
y = x + 0; np.fill_diagonal(y, v[:4]); np.put_along_axis(y, c[:, None], 5, 1); np.copyto(y, v, where=x < 0); y
"""

SIZED_BY_DATA = """
x[x > 0], x[r >= 0], b[:, x > 0], x[x > 99], v[v > 0] * 2 + 1
np.nonzero(x), np.where(v < 0), np.flatnonzero(b > 6), np.argwhere(x > 2), np.extract(x < 0, x)
np.bincount(c), np.bincount(c, minlength=2), np.unique(b), np.unique(c, return_counts=True)
y = x[x > 0]; y[y > 2] = 0; y, y[y > 1], y[0], np.cumsum(y), np.sort(y), np.median(y), y.size + 0
np.concatenate([v[v > 0], v[v < 0]]), x[r >= 0] @ v, np.repeat(v[:4], c), np.trim_zeros(r)
"""

MISTAKES = """
x[r, c + 1]
x[r, v]
x[v > 0]
x[r, c[:3]]
y = x + 0; y[r + 1, c] = 0; y
x[x > 99].max()
np.bincount(r, minlength=9)
"""


def run(source, **options):
    return agree(function_of(source, ARGUMENTS), list(ARGUMENTS.values()), **options)


def lines(text):
    return pytest.mark.parametrize("source", text.strip().splitlines(), ids=lambda line: line[:40])


@lines(FUSED)
def test_these_need_neither_numpy_nor_a_size_from_data(source):
    assert not run(source)
    graph = tl.jit(function_of(source, ARGUMENTS), strict=True).graph(**ARGUMENTS)
    assert " = size(" not in str(graph)


@lines(SIZED_BY_DATA)
def test_shapes_that_depend_on_data(source):
    assert not run(source, may_copy=True)


@lines(MISTAKES)
def test_what_numpy_refuses_is_an_error(source):
    assert run(source)


def test_compiled_scatters_keep_the_last_of_equal_indices():
    def function(x, rows, columns, values):
        y = x.copy()
        y[rows, columns] = values
        y[rows] += 1
        np.add.at(y, (columns, rows), values)
        return y, y[y > 0], y[y > 1].mean()

    calls = [[np.zeros((9, 9)), *DATA.integers(-9, 9, (2, 500)), DATA.normal(size=500)] for _ in range(2)]
    agree(function, *calls, compiles=True)


def test_an_update_under_a_mask_in_a_loop_needs_no_positions():
    def decay(a):
        for i in range(9):
            a[a > 0] -= 0.25 * i

    agree(decay, [np.linspace(-1, 9, 7)])
    assert "cumsum" not in str(tl.jit(decay).graph(np.ones(7)))
