import numpy as np
import pytest

import tensorlang as tl
from tests.display.pages import parsed

A = tl.Placeholder(("N",), name="A")
J = tl.Placeholder(("N",), "int32", name="J")
k = tl.ReduceAxis("N", name="k")


def last_formula(tensor):
    return str(tl.show(tensor)).splitlines()[-1].partition("  # ")[0]


@pytest.mark.parametrize(
    ("element", "written"),
    [
        (lambda i: A[i] + A[0] + A[1], "A[i] + A[0] + A[1]"),
        (lambda i: A[i] - (A[0] + A[1]), "A[i] − (A[0] + A[1])"),
        (lambda i: (A[i] + 0.1) * A[0], "(A[i] + 0.1) · A[0]"),
        (lambda i: A[i] / (A[0] * A[1]), "A[i] / (A[0] · A[1])"),
        (lambda i: A[i] * (A[0] / A[1]), "A[i] · (A[0] / A[1])"),
        (lambda i: (-A[i]) ** 2, "(−A[i])²"),
        (lambda i: A[1 * i + 0] + A[1 + i], "A[i] + A[i + 1]"),
        (lambda i: (i > 0) & (i < 5) & ((i < 2) | (i > 3)), "(i > 0) & (i < 5) & ((i < 2) | (i > 3))"),
        (lambda i: abs(A[J[i]]), "|A[J[i]]|"),
        (lambda i: tl.where((i > 0) & (i + 1 <= 5), A[i], -np.inf), "where((i > 0) & (i + 1 ≤ 5), A[i], −∞)"),
        (lambda i: tl.sum(A[k] * A[i], axis=k) + 1, "(Σ(k < N) A[k] · A[i]) + 1.0"),
        (lambda i: tl.sum(A[k] + A[i], axis=k), "Σ(k < N) (A[k] + A[i])"),
        (lambda i: tl.max(A[k], axis=k), "max(k < N) A[k]"),
    ],
)
def test_parentheses_stand_where_they_matter(element, written):
    assert last_formula(tl.Compute(("N",), element, name="B")) == f"B[i] = {written}"


def test_every_kind_of_tensor():
    counts = tl.Scatter((4,), J[k], A[k], axis=k, initial=2, name="S")
    assert last_formula(counts) == "S[bin] = Σ(k < N, J[k] = bin) A[k], from 2.0"
    assert "R[i − 1]" in last_formula(tl.Recurrence(("N",), lambda R, i: R[i - 1] + A[i], name="R"))
    assert "↦" in last_formula(tl.Compute((), lambda: tl.reduce(lambda a, b: a - b, A[k], k, 0.0)))
    assert "argmax(k < N) A[k]" in last_formula(tl.Compute((), lambda: tl.argmax(A[k], axis=k)))
    assert str(tl.show([A, tl.Constant([1.0], "c")])) == "A  # input float32(N,)\nc  # constant float64(1,)"


def test_a_deep_and_shared_expression_stays_short():
    def doubled(i):
        value = A[i]
        for _ in range(1500):
            value = value + tl.sqrt(value)
        return value

    assert len(parsed(tl.Compute(("N",), doubled)).text) < 100_000


def test_a_long_chain_shows_its_end():
    chain = A
    for n in range(100):
        chain = tl.Compute(("N",), lambda i, chain=chain: chain[i] + 1, name=f"T{n}")
    first, *rest = str(tl.show(chain)).splitlines()
    assert "85 earlier tensors" in first
    assert len(rest) == 16
    assert rest[-1].startswith("T99[i] = T98[i] + 1.0")
