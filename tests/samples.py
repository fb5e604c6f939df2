"""Small definitions with their answers in NumPy, and ways to look at what becomes of them."""

import re
from unittest import mock

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.errors import ArgumentError
from tensorlang.ir.expr import Load, Ramp
from tensorlang.ir.stmt import For, Store
from tensorlang.ir.traverse import walk
from tensorlang.runtime.host import require_runnable, resolve_target
from tests.codegen.handmade import fenced

M, K, N = map(tl.Dim, "MKN")


def data(*shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(0, 10, shape).astype(dtype)


def matmul():
    A, B = tl.Placeholder((M, K), name="A"), tl.Placeholder((K, N), name="B")
    k = tl.ReduceAxis(K, name="k")
    return A, B, tl.Compute((M, N), lambda i, j: tl.sum(A[i, k] * B[k, j], axis=k), name="C")


def blur():
    A = tl.Placeholder((M, N), name="A")
    P = tl.Compute((M, N - 2), lambda y, x: A[y, x] + A[y, x + 1] + A[y, x + 2], name="P")
    return A, P, tl.Compute((M - 2, N - 2), lambda y, x: P[y, x] + P[y + 1, x] + P[y + 2, x], name="Q")


def numpy_blur(a):
    across = a[:, :-2] + a[:, 1:-1] + a[:, 2:]
    return across[:-2] + across[1:-1] + across[2:]


def vectorized(output, lanes=8):
    s = tl.Schedule(output)
    s[output].vectorize(s[output].axes[-1], lanes)
    return s


def runnable(target):
    try:
        require_runnable(resolve_target(target))
    except ArgumentError as error:
        pytest.skip(str(error))
    return target


def check(kernel, arrays, expected):
    """With every array against a page that allows no access, at one end and then the other."""
    expected = np.asarray(expected)
    for side in ("start", "end"):
        out = fenced(np.full_like(expected, 77), side)
        kernel(*[fenced(array, side) for array in arrays], out=out)
        np.testing.assert_array_equal(out, expected)


def as_scheduled(schedule):
    """The printed loops, without those that flush a long sum."""
    with mock.patch("tensorlang.lowering.produce.summed_members", return_value=[]):
        return str(tl.lower(schedule))


def loops(schedule):
    return re.findall(r"\S+ for \(\w+", as_scheduled(schedule))


def scratch(schedule):
    return dict(re.findall(r"allocate (\w+): \w+\[(.*)\]", as_scheduled(schedule)))


def nodes(root, kind):
    return [node for node in walk(root) if isinstance(node, kind)]


def final(schedule):
    """The statement that code generation gets."""
    return tl.lower(schedule, after="memory", target="avx2").body


def innermost_loops(body):
    return [loop for loop in nodes(body, For) if not nodes(loop.body, For)]


def is_plain(access):
    """Whether it is one element or consecutive ones, with no mask."""
    (index,) = access.indices
    return not access.mask.children and (index.lanes == 1 or (isinstance(index, Ramp) and index.is_dense))


def accesses(root):
    return nodes(root, Load | Store)
