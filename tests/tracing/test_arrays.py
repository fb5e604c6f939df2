"""Copies, views, questions, types and refusals: each program does under `tl.jit` what it does in NumPy."""

import numpy as np
import pytest

import tensorlang as tl
from tests.tracing.differential import agree, function_of


def arguments(rows):
    x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3) - 2.5
    return {
        "x": x,
        "u": abs(x).astype(np.uint8),
        "i": x.astype(np.int32),
        "halves": np.full(3000 * rows, 1.1, np.float16),
        "flags": x > 0,
        "z": np.array(1.5),
        "t": 0.75,
    }


def run(source, compiles=False):
    """Whether NumPy raises. The second call has Dims."""
    calls = [list(arguments(rows).values()) for rows in (3, 4)[: 2 - compiles]]
    return agree(function_of(source, arguments(3)), *calls, compiles=compiles)


def cases(table):
    return pytest.mark.parametrize("source", table.strip().splitlines())


pytestmark = pytest.mark.filterwarnings("ignore:tl.jit compiles")


@cases("""
y = x + 0; old = copy.copy(y[0]); y[0] = 0; old, y
y = x + 0; old = copy.deepcopy([y[0], y.T]); y[0] = 0; old, y
y = x + 0; old = y[np.array(0)]; y[0] = 0; old, y
y = x + 0; old = y[np.array(0), 1:]; old += 1; old, y
y = x + 0; view = y[np.int64(0)]; view += 1; view, y
y = x + 0; a, b, c = y[[0]], y.take(0, 0), y.flatten(); y += 1; a, b, c
y = x + 0; a, b = y.astype('f'), y.astype('f', copy=False); y += 1; a, b
y = x + 0; a, b, c = np.roll(y, 0), np.pad(y, 0), np.tile(y, 1); y += 1; a, b, c
y = x + 0; a, b = np.concatenate([y]), y.sum(()); y += 1; a, b
y = x + 0; first, *_ = y; first[:] = 7; y
x, x[1:], x.T, x.copy()
y = x + 0; y, y, y[::-1]
y = x + 0; y.flat = 0; y
y = x + 0; y.T.flat = [1, 2]; y
y = x + 0; y.real = 0; y
y = x + 0; y.real[0] = 0; y
y = x + 0; y[1:].fill(t); y
y = x + 0; other = y; y.shape = -1; other
y = x + 0; y.squeeze().shape = -1; y
y = x[0] + 0; y.T.ravel()[0] = 1; y
y = x[:3] + 0; np.einsum('ii->i', y)[:] += 1; y
y = x + 0; np.einsum('ij->ji', y)[0] = 1; y
y = x + 0; np.split(y, [1], 1)[1][:] = 1; np.flip(y)[0] = 2; y
a = z.copy(); b = a; a += 1; a, b
a = np.zeros_like(z); b = a[...]; a[()] = 3; b *= 2; a, b
a = np.where(z > 0, z, 0); b = a; a += 1; a, b
a = z + 0; b = a; a += 1; a, b
a = x.sum(); b = a; a += 1; a, b
""")
def test_copies_are_apart_and_views_see_each_write(source):
    assert not run(source)


@cases("""
[np.isscalar(v) for v in (x.sum(), x, z, z + 1, t, x[0, 0], x[0, 0, ...], x.shape[0])]
[isinstance(v, np.ndarray) for v in (x, x.sum(), z, t, x[0])]
[isinstance(v, k) for v in (t, x.sum(), i.sum(), z[()], t > 0) for k in (float, int, np.floating, np.generic)]
[isinstance(v, k) for v in (x, t, i.max()) for k in (numbers.Real, numbers.Integral, abc.Sized, abc.Hashable)]
type(x) is np.ndarray, type(t) is float, type(x.sum()) is np.float32, type(x).__name__, x.__class__.__name__
[hasattr(v, a) for v in (x, t, x.sum()) for a in ('shape', '__len__', 'graph', 'node', 'sort', 'is_integer')]
getattr(x, 'name', None), getattr(t, 'dtype', None), callable(x), np.iterable(x), np.iterable(z), np.ndim(t)
x == None, x != None, x.sum() == None, t == None, t != None, None == x
x == 'a', t == 'a', t in (None, 'a')
x.itemsize, x.nbytes, np.result_type(x, t), np.can_cast(u, 'f'), np.isrealobj(x)
y = x + 0; y is y, y is x, y[...] is y, y.real is y
""")
def test_questions_about_a_value_get_numpys_answers(source):
    assert not run(source)


@cases("""
np.equal(x, x + 1, dtype=bool), np.less(i, x, dtype=bool), np.logical_and(x, i, dtype=bool)
np.isnan(x, dtype=bool), np.add(u, 250, dtype='int16'), np.divide(i, 3, dtype='float32')
np.sqrt(u, dtype='float64'), np.add(x, x, dtype='int32', casting='unsafe')
doubles = np.zeros_like(z); np.add.reduce(halves, out=doubles); doubles
doubles = np.zeros_like(z); halves.sum(out=doubles); doubles
doubles = np.zeros_like(z); halves.mean(out=doubles); doubles
doubles = np.zeros_like(halves[:9], float); np.cumsum(halves[:9], out=doubles); doubles
wide = i * 0; np.multiply(u, 200, out=wide); wide
y = x * 0; np.greater(i, 0, out=y); y
(u * 25).sum(dtype='uint8'), x.sum(dtype='int32'), flags.sum(dtype=bool), i.mean(dtype='float32')
flags ** 2, flags ** 3, flags ** flags, flags ** 0.5, np.power(flags, 2), flags + flags, flags // True
u == 300, u < -1, u / 300, np.clip(u, -1, 300)
""")
def test_dtype_and_out_choose_numpys_loop(source):
    assert not run(source)


@cases("""
y = u + 0; y[0] = 300; y
y = u + 0; y[0, 0] = -1; y
y = u + 0; y[flags] = 300; y
y = u + 0; y[0] = [1, 2, 300]; y
y = u + 0; y.fill(300); y
y = u + 0; y[0, 0] = t * 1000; y
y = u + 0; y[0] = x.shape[0] * 100; y
y = i + 0; y[0, 0] = float('nan'); y
u + 300
np.full_like(u, 300)
y = x + 0; y[np.array([True])] = 0; y
y = x + 0; y[flags[:1]] = 0; y
y = x + 0; y[flags[:, :1]] = 0; y
y = x + 0; y[0, 0] = x[0]; y
y = i + 0; y += 0.5; y
np.pad(x, -1)
np.pad(x, ((0, 0), (1, -1)), 'edge')
np.pad(x, 2 - x.shape[0])
np.tile(x, -1)
np.repeat(x, -1)
i ** -1
np.power(i, [1, -1, 1])
2 ** i
i ** i
i.sum() ** -x.shape[0]
-flags
flags - flags
x & 1
x[9]
x[[0, 9]]
x[i[0] * 9]
x[:0].max()
x.squeeze(0)
1 / (t - 0.75)
""")
def test_what_numpy_refuses_is_an_error(source):
    assert run(source)


@cases("""
y = x + 0; old = copy.copy(y[0]); y[0] = 0; np.einsum('ii->i', y)[:] += 1; old, y, y.T, x[1:]
doubles = np.zeros_like(z); np.add.reduce(halves, out=doubles); doubles, flags ** 2, x == None
i ** i
""")
def test_compiled_code_does_the_same(source):
    assert run(source, compiles=True) == (source == "i ** i")


class Doubling(np.ndarray):
    def __add__(self, other):
        return np.asarray(self) * 2 + other


class Tagged(np.ndarray):
    pass


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "wrap", [np.matrix, np.ma.masked_array, lambda x: x.view(Doubling), lambda x: x.view(Tagged)]
)
def test_a_subclass_is_refused_wherever_it_comes_from(wrap):
    x = np.ones((2, 2))
    other = wrap(x)
    with pytest.raises(tl.ArgumentError, match="whose own"):
        tl.jit(lambda a, b: a * b)(x, other)
    for function in (lambda a: a * other, lambda a: np.concatenate([a, other]), lambda a: a * wrap(x + 0)):
        with pytest.raises(tl.DefinitionError, match=r"(?s)whose own.*At test_arrays\.py, line"):
            tl.jit(function)(x.copy())


def test_a_mapped_file_is_an_array(tmp_path):
    mapped = np.memmap(tmp_path / "ones", float, "w+", shape=2)
    mapped[:] = 1
    found, is_mapped = tl.jit(lambda x: (x + mapped, isinstance(x, np.memmap)))(mapped)
    assert (found.tolist(), is_mapped) == ([2, 2], True)


@pytest.mark.parametrize("text", ["str(x)", "repr(t)", "f'{x.sum()}'", "'%s' % x"])
def test_the_text_of_a_traced_value_is_refused(text):
    with pytest.raises(tl.DefinitionError, match=r"(?s)cannot become text.*line 2"):
        tl.jit(function_of(f"x * len({text})", "xt"))(np.ones(2), 0.5)


def test_an_array_that_is_given_twice_is_one_object():
    x, y = np.ones(2), np.ones(2)
    agree(lambda a, b: a + 1 if a is b else a - b, [x, y], [x, x], [y, x], [y, y])
    with pytest.raises(tl.ArgumentError, match="compares objects by identity"):
        tl.jit(lambda a: a + 1 if a is x else a)(x)
