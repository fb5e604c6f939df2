import dataclasses

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.expr import Int, Load
from tensorlang.ir.stmt import Block, Store
from tensorlang.ir.traverse import rewrite
from tests.samples import M, N, check, data, scratch

# Each maps a tensor of rows to the next, and an array likewise.
STAGES = {
    "stencil": (
        lambda T: tl.Compute((T.shape[0] - 2, N), lambda y, x: T[y, x] + T[y + 2, x]),
        lambda a: a[:-2] + a[2:],
    ),
    "down": (
        lambda T: tl.Compute(((T.shape[0] - 1) // 2, N), lambda y, x: T[2 * y, x] + T[2 * y + 2, x]),
        lambda a: a[:-2:2] + a[2::2],
    ),
    "up": (
        lambda T: tl.Compute((2 * T.shape[0] - 1, N), lambda y, x: T[y // 2, x] + T[(y + 1) // 2, x]),
        lambda a: a.repeat(2, 0)[:-1] + a.repeat(2, 0)[1:],
    ),
    "flip": (
        lambda T: tl.Compute(T.shape, lambda y, x: T[T.shape[0] - 1 - y, x]),
        lambda a: a[::-1],
    ),
    "edge": (
        lambda T: (lambda P: tl.Compute(T.shape, lambda y, x: P[y, x] + P[y + 2, x]))(
            tl.pad(T, [(1, 1), (0, 0)], mode="edge")
        ),
        lambda a: np.vstack([a[:1], a[:-1]]) + np.vstack([a[1:], a[-1:]]),
    ),
}
CHAINS = [
    "stencil stencil stencil",
    "down down",
    "up up",
    "down up stencil",
    "stencil flip",
    "edge edge edge",
]


def chain(names, first):
    tensors = [first]
    for name in names.split():
        tensors.append(STAGES[name][0](tensors[-1]))
    return tensors


def numpy_chain(names, array):
    for name in names.split():
        array = STAGES[name][1](array)
    return array


@pytest.mark.parametrize("names", CHAINS)
def test_each_band_keeps_a_few_rows(names):
    A = tl.Placeholder((M, N))
    *producers, out = chain(names, tl.Compute((M, N), lambda y, x: A[y, x] + 1))
    s = tl.Schedule(out)
    band, row = s[out].split(s[out].axes[0], 16)
    s[out].parallel(band)
    for producer in producers:
        s[producer].store_at(out, band).compute_at(out, row).vectorize(s[producer].axes[1], 4)
    rows = [int(shape.split(", ")[0]) for shape in scratch(s).values()]
    assert len(rows) == 2 * len(producers) and max(rows) <= 8
    kernel = tl.build(s)
    for shape in [(81, 6), (7, 1)]:
        check(kernel, [data(*shape)], numpy_chain(names, data(*shape) + 1))


@pytest.mark.parametrize("names", CHAINS)
def test_no_row_is_computed_twice(names):
    A = tl.Placeholder((M, N))
    *producers, out = chain(names, tl.Compute((M, N), lambda y, x: A[y, x] + 1))
    s = tl.Schedule(out)
    for producer in producers:
        s[producer].store_root().compute_at(out, s[out].axes[0])
    function = tl.lower(s)

    def count_the_reads(node):
        """By adding 1 to the input itself."""
        reads = [n for n in getattr(node, "value", Int(0)).children if isinstance(n, Load)]
        if isinstance(node, Store) and reads and reads[0].buffer is A.buffer:
            return Block((node, Store(A.buffer, reads[0].indices, node.value)))
        return node

    counts = np.zeros((41, 1), "f")
    body = rewrite(function.body, count_the_reads, lambda node: not hasattr(node, "dtype"))
    tl.build(dataclasses.replace(function, body=body))(counts)
    assert counts.max() == 1


def test_reads_that_jump_about_start_the_window_afresh():
    A = tl.Placeholder((N,))
    P = tl.Compute((N,), lambda i: A[i] * 2)
    Q = tl.Compute((N,), lambda i: P[i * 7 % N] + P[tl.minimum(i * 7 % N + 1, N - 1)])
    s = tl.Schedule(Q)
    s[P].store_root().compute_at(Q, s[Q].axes[0])
    at, p = np.arange(23) * 7 % 23, data(23) * 2
    check(tl.build(s), [data(23)], p[at] + p[np.minimum(at + 1, 22)])
