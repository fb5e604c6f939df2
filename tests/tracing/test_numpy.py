"""What NumPy code records, judged by evaluating the graph: the values, and the result types."""

import numpy as np
import pytest

import tensorlang as tl
from tests.graph.fuzz import Interpreter
from tests.graph.support import assert_close, normal

ARGUMENTS = {"x": normal(4, 6), "w": normal(6, 3), "i": (normal(4, 6) * 3).astype(np.int8), "t": 0.75}

EXPRESSIONS = """
x * t, t * t * x, np.sqrt(t) * x, np.float32(2) * t, i * t, np.where(t > 0, t, 1.0) * x, x ** t, 2 ** x,
np.where(x > 0, x, 0), np.where(i, 1, 0), np.where(x > 0, 1.0, t), i + 1, i / 2, i // 2, i % 3, i << 1, ~i,
np.exp(i), np.abs(i), np.fabs(i), np.sign(x), np.square(i), np.floor(x), np.reciprocal(x), np.positive(x),
np.log10(abs(x)), np.tan(x), np.arctan(x), np.arctan2(x, i), np.sinh(x), np.cosh(x), np.deg2rad(x),
np.logaddexp(x, t), np.logaddexp(x - np.inf, x - np.inf), np.fmax(np.sqrt(x), x), np.fmin(x, np.sqrt(x)),
np.logical_and(x > 0, i), np.logical_or(i, 0), np.logical_xor(i, x > 0), np.logical_not(i),
np.add(i, i, dtype="int32"), np.add.reduce(x), np.maximum.reduce(x, 1), np.add.accumulate(x),
np.add.outer(x, w), x.sum(), i.sum(0), i.sum(0, "int8"), np.prod(x, axis=(0, 1)), x.max(1), np.amin(i),
x.argmax(), i.argmin(1), x.mean(axis=0, keepdims=True), i.mean(), x.mean(dtype="float64"), x.var(1, ddof=1),
i.std(), np.any(i), i.all(0), np.count_nonzero(i, 1), x.cumsum(1), np.linalg.norm(x),
np.linalg.norm(i, 1, 0), np.linalg.norm(x, np.inf, 1), x @ w, np.ones((2, 4), "f") @ x, x.dot(w),
np.dot(x, t), np.dot(x, w[None]), np.inner(x, x), np.outer(x, w), np.tensordot(x, w, 1), np.tensordot(x, x),
np.einsum("ij,jk->ki", x, w, optimize=True), np.matmul(i, w), x.T, x.mT, x.reshape(2, -1), x.reshape((3, 8)),
x.ravel(), x.flatten(), np.transpose(x[None], (2, 0, 1)), np.expand_dims(x, (0, -1)), x[:1].squeeze(),
np.moveaxis(x[None], 0, -1), x.swapaxes(0, 1), np.flip(x, 1), x[1:, :-1], x[:, None], x[-1], x[1, 2],
x[[0, 2]], x[:, i[0] % 6], x.take([5], 1), np.broadcast_to(x[0], (2, 6)), np.concatenate([x, i]),
np.concatenate([x, w], None), np.stack([x, x], -1), np.hstack([x, i]), np.vstack([x, x[0]]),
*np.split(x, 3, 1), *np.split(x, [1, 9]), np.roll(x, 1), np.roll(x, (-1, 8), (0, 1)), np.diff(x, 2),
np.diff(i > 0), np.tile(x, (2, 1, 3)), np.tile(x, 2), x.repeat(2, 0), np.repeat(i, 3), np.pad(x, 1),
np.pad(x, (2, 0), mode="edge"), np.zeros_like(i), np.ones_like(x, "int16"), np.full_like(x, t), np.tril(x),
np.triu(i, 1), x.astype(int), x.copy(), x.clip(0, t), np.clip(i, None, 1), x.clip(min=0), x.round(),
np.round(x, 1), np.round(i * 9, -1), *divmod(i, 3), x + [1, 2, 3, 4, 5, 6],
x.reshape(3, 8, order="C"), x.flatten("C"), x.copy("C"), i.astype(np.result_type(i, x, t), order="C"),
np.clip(t, 0, 1) * x, np.round(t, 1) * x, np.sum(t) * x,
x / len(x) / np.size(x) * np.ndim(x) * np.shape(x)[1], sum(row for row in x), tl.ops.gelu(x) * 0,
"""


def check(function):
    graph = tl.jit(function).graph(**ARGUMENTS)
    with np.errstate(all="ignore"):
        expected = [np.asarray(each) for each in function(**ARGUMENTS)]
    assert_close(Interpreter({})(graph, *map(np.asarray, ARGUMENTS.values())), expected)


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines(), ids=lambda line: line[:30])
def test_expressions(line):
    check(eval(f"lambda x, w, i, t: ({line})"))


WRITES = [
    "y = x * 2; z = y; y += i; y **= 2; results = y, z",
    "y = x + 0; view = y[1:].T; y -= 1; view[0] *= t; results = y, view",
    "y = x.copy(); y[1:-1, ::2] = w.T[:2, :3]; y[0] += y[3]; results = (y,)",
    "y = x.copy(); y[-1, -1] = t; y[..., 1] = i[:, 0]; results = (y,)",
    "y = x.copy(); y[1:] = y[:-1]; y[:] = y[::-1]; y[y < 0] = 0; y[i[:, 0] > 0] = t; results = (y,)",
    "y = np.zeros_like(x); y += x.astype(float); np.exp(y, out=y); np.add(i, 1, out=y[:]); results = (y,)",
    "y = x + 0; element, copy = y[0, 0], +y; y += 1; results = element, copy",
    "y = x + 0; corner = y[0, 0, ...]; corner += 1; results = y, corner",
    "s = r = x.sum(); s += 1; t *= 2; results = r, s, x * t",
    "y = (x + 0).reshape(-1); y += 1; z = x * 1; z.reshape(4, 2, 3)[0] = 0; results = y, z",
]


@pytest.mark.parametrize("statements", WRITES, ids=range(len(WRITES)))
def test_writes_reach_every_alias(statements):
    scope = {"np": np}
    exec(f"def function(x, w, i, t): {statements}; return results", scope)
    check(scope["function"])


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("np.isnat(x)", "NumPy refuses this"),
        ("np.linalg.inv(x)", "NumPy refuses this: Last 2 dimensions"),
        ("np.shares_memory(x, w)", "does not support numpy.shares_memory"),
        ("x if x.sum() > 0 else w", "has one type and shape"),
        ("sorted([t, 0])", "a branch on data"),
        ("f'{x.sum():.2f}'", "cannot become a Python number"),
        ("x.astype(int, casting='safe')", "astype with casting="),
        ("y = i + 1; y += t", "cannot store a result of float64"),
        ("y = x[0] + 1; y += x", r"\(4, 6\) to \(6,\)"),
        ("y = np.broadcast_to(x + 1, (2, 4, 6)); y += 1", "read-only"),
        ("y = x.T + 1; y.reshape(-1)[0] = 0; y + 1", "may or may not share memory"),
        ("y = x.T + 1; flat = y.ravel(); y += 1; flat + 1", "may or may not share memory"),
        ("y = x + 1; y[1:].flat = y", "from the same memory"),
        ("x + w", r"\(4, 6\) and \(6, 3\)"),
    ],
)
def test_what_cannot_be_traced_is_named_with_its_line(statement, words, tmp_path):
    path, scope = tmp_path / "mine.py", {"np": np}
    path.write_text(f"def function(x, w, i, t):\n    {statement}\n")
    exec(compile(path.read_text(), path, "exec"), scope)
    with pytest.raises(tl.DefinitionError, match=words) as caught:
        tl.jit(scope["function"])(**ARGUMENTS)
    assert str(caught.value).endswith(f"At {path.name}, line 2: {statement}")
