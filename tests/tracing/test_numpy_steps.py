"""NumPy's other functions: those that are compiled, those that run between kernels, and complex numbers."""
# ruff: noqa: E501

import pickle

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special

import tensorlang as tl
from tests.tracing.differential import agree, function_of

DATA = np.random.default_rng(1)
ARGUMENTS = {
    "a": DATA.normal(size=(4, 4)) + 4 * np.eye(4),
    "v": DATA.normal(size=4),
    "z": DATA.normal(size=(3, 4)) + 1j * DATA.normal(size=(3, 4)),
    "i": np.array([2, 0, 1, 1]),
    "t": 0.5,
    "w": 1 - 2j,
}

COMPILED = """
np.append(v, t), np.column_stack([v, i]), np.dstack([a, a]), *np.array_split(v, 3), np.atleast_2d(v), np.r_[t, v, 1]
np.fliplr(a), np.rot90(a), *np.meshgrid(v, i), np.kron(a, v), np.cross(a[:, :3], v[:3]), np.c_[v, i]
np.average(a, 0, v * v), np.trapezoid(a, v), *np.gradient(a, t), np.polyval([1, 2, t], v), np.sinc(v), np.fix(a)
np.ptp(a, 0), np.isclose(a, v), np.nan_to_num(np.log(a) / i), np.nansum(np.log(a)), np.nanmean(np.log(a), 0)
np.select([v > 0, v < -1], [v, i], t), *np.broadcast_arrays(v, a), *np.unravel_index(a.argmax(), a.shape)
np.convolve(v, [1, t]), np.convolve(a.ravel(), v, "same"), np.correlate(a.ravel(), v[:3], "same")
np.lib.stride_tricks.sliding_window_view(a, (2, 3)).sum((2, 3)), np.vdot(z, z), np.dot(a, v, out=v * 0)
np.sum(a, where=v > 0), a.max(0, initial=0), np.divide(1, i, out=np.zeros(4), where=i != 0)
z * w + 1j, z / v, abs(z), np.angle(z), z.conj().T @ z, np.exp(1j * t * a), z.real + 0, (z**2).imag, np.sqrt(z)
w * w, w.real, abs(w), w.conjugate(), z.sum(), z.mean(0), z.var(), np.linalg.norm(z), z.astype(np.complex64) * w
y = z + 0; y.real = v; y.imag[1] *= 2; r = y.real; y += w; y[abs(y) > 3] = 0; y, r
y = np.zeros(4, complex); y[1:] = z[0, 1:]; y[0] = w; y, np.where(v > 0, y, t), np.round(y, 1), np.array([w, t])
np.cumprod(a), a.cumprod(-1), np.multiply.accumulate(i.astype("i1") * 50), np.cumprod(v, dtype="f4")
"""

IN_NUMPY = """
np.fft.ifft(np.fft.fft(a * 2, axis=0) * w).real + 1, np.fft.rfft2(a.T), np.fft.irfft(z, n=6), np.fft.fftshift(v)
np.linalg.solve(a, v + 1) * 2, np.linalg.inv(a[1:, 1:]), np.linalg.det(a) + 1, np.linalg.eigh(a + a.T).eigenvalues
u, s, h = np.linalg.svd(z); s * 2, np.linalg.lstsq(a[:, :2], v)[0], np.linalg.norm(a, 2), np.linalg.matrix_rank(a)
np.sort(v) + 1, v.argsort(), np.median(a, 0), np.percentile(a, 100 * t), np.cumprod(v * 1j), np.interp(v, i.cumsum(), v)
y = v * 2; y.sort(); np.put(y, i[:2], t); y, np.histogram(a, 3), np.cov(a), np.searchsorted(y, t), z.max()
np.pad(a, 1, "mean"), np.roll(v, i[0]), np.subtract.reduce(a), np.maximum.accumulate(v), a.ravel("F") + 0
np.linalg.eigvals(a - a.T), np.linalg.eigvals(a + a.T), np.linspace(v, 1, 3), np.logspace(0, t, 3)
scipy.linalg.expm(a * t), scipy.fft.dct(v), scipy.special.j0(v), scipy.linalg.solve(a, v, overwrite_a=True)
"""


def function(source):
    return function_of(source, ARGUMENTS, scipy=scipy)


def lines(text):
    return pytest.mark.parametrize("source", text.strip().splitlines(), ids=lambda line: line[:40])


@lines(COMPILED)
def test_these_are_compiled(source):
    assert not agree(function(source), list(ARGUMENTS.values()))
    tl.jit(function(source), strict=True).graph(**ARGUMENTS)


@lines(IN_NUMPY)
def test_these_run_in_numpy_unless_the_function_is_strict(source):
    assert not agree(function(source), list(ARGUMENTS.values()))
    with pytest.raises(tl.DefinitionError, match=r"(?s)strict=True.*At program.py, line"):
        tl.jit(function(source), strict=True)(**ARGUMENTS)


def smooth(x, t):
    return np.fft.irfft(np.fft.rfft(x * 2) * np.exp(-t)) + 1


def test_the_graph_shows_each_step_and_serves_other_sizes():
    agree(smooth, *([DATA.normal(size=n), 0.25] for n in (8, 10, 12)), compiles=True)
    graph = tl.jit(smooth).graph(np.ones(8), 0.5)
    assert "rfft: complex128(5,) = numpy(numpy.fft.rfft(multiply))" in str(graph)
    model = tl.build(pickle.loads(pickle.dumps(graph)))
    np.testing.assert_allclose(model(np.arange(8.0), 0.5), smooth(np.arange(8.0), 0.5))
    with pytest.raises(tl.DefinitionError, match="cannot be exported"):
        model.export("smooth")


def test_a_type_that_depends_on_data_follows_each_call():
    turn = np.array([[0.0, 1], [-1, 0]])
    agree(lambda a: np.linalg.eigvals(a) * 2, [np.eye(2)], [turn], [np.eye(2)])
    agree(lambda i: np.bincount(i, minlength=3), [np.array([0, 2])], [np.array([0, 7])], [np.array([1, 1])])


def test_numpys_errors_are_raised_and_never_caught_in_vain():
    def guarded(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a

    with pytest.raises(np.linalg.LinAlgError):
        tl.jit(lambda a: np.linalg.inv(a))(np.zeros((2, 2)))
    with pytest.raises(tl.DefinitionError, match="no `except` can catch"):
        tl.jit(guarded)(np.eye(2))


def test_a_function_with_an_effect_is_no_step(tmp_path):
    path = str(tmp_path / "x.npy")
    with pytest.raises(tl.DefinitionError, match=r"numpy\.save"):
        tl.jit(lambda x: np.save(path, x))(np.ones(2))
    assert not list(tmp_path.iterdir())
