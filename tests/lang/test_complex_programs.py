"""Complex numbers in every kind of definition, in operators and in graphs."""

import itertools
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensorlang as tl
from tests.mathlib.kernels import TARGETS

on_each_type = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def gaussian_integers(*shape, dtype="complex64", seed=0):
    """Sums of their products are exact in any order."""
    real, imag = np.random.default_rng(seed).integers(-3, 4, (2, *shape))
    return (real + 1j * imag).astype(dtype)


def test_promotion_is_numpys():
    others = [
        True,
        2,
        0.5,
        2j,
        *(np.ones(1, t) for t in ("?", "i1", "i4", "u8", "f2", "f4", "f8", "c8", "c16")),
    ]
    for a, b in itertools.product(others, others):
        if np.iscomplexobj(expected := a * b) and np.ndim(expected):
            x, y = (tl.Constant(each) if np.ndim(each) else each for each in (a, b))
            np.testing.assert_array_equal(tl.evaluate(x * y), expected, strict=True)
    assert (tl.Placeholder((), "bfloat16") * 1j).dtype == np.complex64
    assert tl.Compute(2, lambda i: 1j).dtype == tl.Compute(2, lambda i: tl.exp(1j * i)).dtype == np.complex128


@pytest.mark.parametrize(("dtype", "target"), [("complex64", TARGETS[0]), ("complex128", TARGETS[-1])])
def test_a_fourier_transform_by_its_definition_and_by_butterflies(dtype, target):
    X, k = tl.Placeholder((3, 32), dtype), tl.ReduceAxis(32)
    direct = tl.Compute(X.shape, lambda b, f: tl.sum(X[b, k] * tl.exp(-2j * np.pi * (f * k % 32) / 32), k))
    Y = X
    for span in (1, 2, 4, 8, 16):

        def butterfly(b, i, Y=Y, span=span):
            first = i // (2 * span) * span + i % span
            return Y[b, first] + Y[b, first + 16] * np.exp(-1j * np.pi * (i % (2 * span)) / span)

        Y = tl.Compute(X.shape, butterfly)
    x = gaussian_integers(3, 32, dtype=dtype)
    for found in tl.build([direct, Y], target=target)(x):
        assert found.dtype == dtype
        np.testing.assert_allclose(found, np.fft.fft(x.astype(complex)), atol=200 * np.finfo(dtype).eps)


@on_each_type
def test_each_kind_of_definition(dtype):
    Z, gain = tl.Placeholder(("M", "N"), dtype), tl.Placeholder((), dtype)
    m, n = tl.ReduceAxis("M"), tl.ReduceAxis("N")
    E = tl.extend(Z, "constant", 2j)
    outputs = [
        tl.Recurrence(Z.shape, lambda S, i, j: S[i, j - 1] * 1j + Z[i, j], initial=1 - 1j),
        tl.Scatter(4, Z[m, n].imag.astype("int32") % 4, Z[m, n] * gain, [m, n], initial=1j),
        tl.Compute(Z.shape, lambda i, j: tl.where(Z[i, j] == 1j, E[i - 1, j + 2], Z[i, j].conj())),
        tl.Compute("N", lambda j: tl.prod(Z[m, j], m) + tl.any(Z[m, j], m)),
        tl.Compute("M", lambda i: tl.reduce(lambda a, b: b - a * 1j, Z[i, n], n, 0)),
        tl.Compute(
            "M",
            lambda i: tl.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), (Z[i, n], n), n, (0, 0), True)[0],
        ),
        tl.pad(Z, 2, "reflect")[::-1, ::2].T,
        *tl.Compute(
            Z.shape, lambda i, j: (Z[i, j].real, Z[i, j].astype("complex128"), Z[i, j].astype("int8"))
        ),
    ]
    z = gaussian_integers(5, 37, dtype=dtype)
    kernel = pickle.loads(pickle.dumps(tl.build(outputs, [Z, gain])))
    for found, expected in zip(kernel(z, 2 - 1j), tl.evaluate(outputs, {Z: z, gain: 2 - 1j}), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "program",
    [
        "a @ b.T",
        "np.vecdot(a, b) + a.sum(1) - (a.real @ b.T)[:, 0]",
        "a.mean(0) + b.cumsum(1)[0, :] + a.var(0, ddof=1)",
        "np.where(a.imag > 0, a**2, 1j) / (b + 0.5) + abs(a) * np.exp(b.conj())",
    ],
)
def test_graphs(program):
    dtype = "complex128" if "@" in program else "complex64"
    a, b = gaussian_integers(2, 19, 45, dtype=dtype)
    g, names = tl.Graph(), {"np": np}
    x = g.input(("M", 45), dtype)
    g.output(
        eval(
            program.replace("np.where", "where"),
            names | {"where": tl.ops.where},
            {"a": x, "b": g.input(x.shape, dtype)},
        )
    )
    restored = pickle.loads(pickle.dumps(g))
    assert restored == g
    expected = eval(program, names, {"a": a, "b": b})
    np.testing.assert_allclose(tl.build(restored)(a, b), expected, 40 * np.finfo(dtype).eps, strict=True)


def test_operators_on_arrays():
    z, x = gaussian_integers(4, 6), np.float32([1, 2, 3, 4, 5, 6])
    pairs = [
        (tl.ops.multiply(x, 2j), x * 2j),
        (tl.ops.add(z, 3), z + 3),
        (tl.ops.imag(z.T[::2]), z.T[::2].imag),
        (tl.ops.imag(x), x.imag),
        (tl.ops.angle(-x), np.angle(-x)),
        (tl.ops.einsum("ij,j->i", z, x), z @ x),
        (tl.ops.convert(x, complex), x.astype(complex)),
    ]
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_long_sum_stays_accurate():
    Z = tl.Placeholder("N", "complex64")
    total = tl.build(tl.Schedule(Z.sum()))(np.full(3_000_000, 0.1 - 0.3j, np.complex64))
    np.testing.assert_allclose(total, 300_000 - 900_000j, rtol=1e-5)


def test_it_prints():
    Z = tl.Placeholder(4, "complex64", name="Z")
    C = tl.Compute(4, lambda i: (Z[i] * (0.1 - 2j)).imag, name="C")
    assert "C[i] = imag((Z[i] * complex64(0.1-2j)))" in str(tl.lower(tl.Schedule(C)))
    assert "complex64(0.1−2j)" in str(tl.show(C))
    assert repr(tl.simplify(Z[0].real * 2 - Z[0].real)) == "real(Z[0])"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it links a C program")
def test_c_passes_pairs_of_floats(tmp_path):
    Z, gain = tl.Placeholder(2, "complex128"), tl.Placeholder((), "complex128")
    tl.build(Z * gain, [Z, gain]).export(tmp_path / "turn", name="turn")
    (tmp_path / "main.c").write_text(
        '#include "turn.h"\n'
        "int main(void) { double z[] = {1, 2, 3, 4}, gain[] = {0, 1}, out[4];\n"
        "  return tl_turn(z, gain, out) || out[0] != -2 || out[1] != 1 || out[2] != -4 || out[3] != 3; }\n"
    )
    subprocess.run(["cc", "-Werror", "main.c", "turn.o", "-pthread", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], check=False).returncode == 0


MEANINGLESS = """
z < 1; z // 2; z % 2; z & 1; ~z; tl.maximum(z, 0); tl.clip(z, 0, 1); tl.floor(z); tl.fabs(z); tl.erf(z);
tl.atan2(z, 1); tl.hypot(1, z); tl.fmod(z, 2); tl.fmax(z, z); tl.elu(z); tl.signbit(z); tl.nextafter(z, 1);
tl.ldexp(z, 1); tl.modf(z); tl.frexp(z); tl.gcd(z, 2); tl.popcount(z); tl.convert(z, 'int8'); Z[z];
Z.max(); Z.argmin(); Z.sum(dtype='f4'); tl.ops.max(Z, initial=0); tl.ops.softmax(Z); tl.ops.layer_norm(Z);
tl.ops.max_pool2d(Z.reshape(1, 1, 2, 2), 2); tl.Compute((), lambda: z, dtype='f4'); tl.random.uniform(z);
tl.Scatter(2, 0, z, [], 'max'); tl.pad(Z.real, 1, constant_values=1j);
Z.cumsum(dtype='f4'); tl.ops.astype(np.ones(2, complex), tl.qint8(0.5))
"""


@pytest.mark.parametrize("program", [each.strip() for each in MEANINGLESS.split(";")])
def test_what_has_no_meaning_is_refused(program):
    Z = tl.Placeholder(4, "complex64")
    with pytest.raises(tl.DefinitionError, match="complex"):
        eval(program, {"np": np, "tl": tl, "Z": Z, "z": Z[0]})


def test_a_real_parameter_refuses_a_complex_number():
    with pytest.raises(tl.ArgumentError, match="found the complex 1j"):
        tl.build(tl.Placeholder(()) * 2)(1j)
