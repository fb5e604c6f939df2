"""Arrays that a jitted function makes for itself."""

import numpy as np
import pytest

import tensorlang as tl
from tests.runtime.test_process import run_python
from tests.tracing.differential import agree, function_of

X, I = np.arange(12.0).reshape(3, 4) - 3, np.array([2, 0, 1], np.int32)  # noqa: E741

PROGRAMS = """
y = np.zeros(x.shape); y[1:] = x[:-1]; y
y = np.empty((2, 4), np.float32); y[0] = x[0]; y[1] = t; y
y = np.ones(3, int); y += i; y, np.full((2, 3), t), np.full(3, i[0]), np.full((2, 4), x[0], 'i2')
y = np.ndarray((3, 4), dtype=np.float64); y[:] = x; y
np.array([t, 1]), np.array([[x[0, 0], 2], [i[0], t]]), np.array([x[0], x[1]]), np.array((i[0], 1), 'f4')
np.array([i[0], 1]), np.array(t), np.array(x, ndmin=3), np.asarray(i, float), np.array(x[0, 0])
y = x + 1; z = np.asarray(y); c = np.array(y); z += 1; y, z, c, np.asarray(x), np.ascontiguousarray(y)
np.float32(t), np.int64(t), np.float64(i), np.uint8(x[2, 2]), np.bool_(t), np.float32(2) * x
np.arange(4) * x, np.arange(2, 9, 3) * i, np.arange(3, 0, -1, dtype='f4') + t, np.arange(0, 1, 0.25) + x
np.linspace(0, t, 5), np.linspace(-1, 1, 4, False) * x, np.linspace(0, 1, 1), np.linspace(0, 9, 4, dtype=int)
y = np.eye(3, 4, 1); y[0] += x[0]; y, np.identity(2, int), np.indices((2, 3))
np.fromfunction(lambda r, c: r * t + c, (2, 3))
a, b = np.mgrid[0:3, 0:4]; a[0] = i[0]; w = np.hanning(4); w *= x[0]; a, b, w, np.hanning(5)[i]
k = np.array([2, 6]); x.reshape(k), x[: k[0]], np.roll(x, k[0]), int(k[1]), [7, 8, 9][k[0]], f'{k[0]:03}'
k = np.arange(4) ** 2; k[1] = 5; k.tolist(), {5: 1.5}[k[1]], 1 if k.sum() > 9 else 2, np.median(k), str(k)
y = zeros(2); y[:] = [t, x[0, 0]]; y + [t, 1], np.sum([t, x[1, 1]]), np.maximum([t, 2], 1)
np.zeros(-1)
np.array([x[0], t])
np.array([i[0] * 200], np.int8)
"""


@pytest.mark.parametrize("source", PROGRAMS.strip().splitlines(), ids=lambda line: line[:40])
def test_new_arrays_are_numpys(source):
    agree(function_of(source, "xit", zeros=np.zeros), [X, I, 1.5])


def test_one_compile_makes_arrays_of_any_size():
    def ramp(x):
        y = np.zeros(x.shape)
        y[1:] = (x * np.linspace(0, 1, x.shape[0]) + np.arange(x.shape[0]))[:-1]
        return y

    jitted = tl.jit(ramp)
    for n in (5, 6, 40):
        np.testing.assert_allclose(jitted(np.ones(n)), ramp(np.ones(n)), 1e-14)
    assert jitted.build(np.ones(7)) is jitted.build(np.ones(70))


OTHER_THREAD = """
import threading, numpy as np, tensorlang as tl
made = []

def function(x):
    thread = threading.Thread(target=lambda: made.append(np.zeros(2)))
    thread.start()
    thread.join()
    return x + np.zeros(2)

tl.jit(function)(np.ones(2))
print(type(made[0]).__name__, type(np).__name__)
"""


def test_other_threads_and_later_code_get_numpys_arrays():
    """In a process of its own, since a thread reads `sys.stderr`, which here leads to all of pytest."""
    assert run_python(OTHER_THREAD) == "ndarray module\n"
