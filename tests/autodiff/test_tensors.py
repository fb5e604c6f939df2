"""`tl.grad` of Tensors."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.definition import Formula, tensors_behind
from tests.autodiff import fuzz
from tests.autodiff.support import by_differences, sample


def computed(output, given, cotangent=None):
    found = tl.build(tl.grad(output, list(given), cotangent), list(given))(*given.values())
    return found if isinstance(found, tuple) else (found,)


def check(output, given):
    """The gradients, which have been compared with finite differences."""
    weights = sample(tl.evaluate(output, given).shape)[0]
    cotangent = tl.Placeholder(output.shape, "float64", "cotangent")
    gradients = tl.grad(output, list(given), cotangent)

    def loss(*arrays):
        return np.sum(tl.evaluate(output, dict(zip(given, arrays, strict=True))) * weights)

    found = tl.build(gradients, [*given, cotangent])(*given.values(), weights)
    for ours, expected in zip(
        found if gradients[1:] else [found], by_differences(loss, *given.values()), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-7)
    return gradients


def scatters_in(tensors):
    behind = tensors_behind(each.buffer for each in tensors)
    return [each for each in behind if isinstance(each.source, Formula) and each.source.targets]


def inputs(*shapes, **sizes):
    arrays = sample(*([sizes.get(size, size) for size in shape] for shape in shapes))
    return {
        tl.Placeholder(shape, "float64", f"X{n}"): x
        for n, (shape, x) in enumerate(zip(shapes, arrays, strict=True))
    }


N, M = tl.Dim("N"), tl.Dim("M")
k = tl.ReduceAxis(3, "k")
AFFINE = {
    "strided window": lambda X: tl.Compute(((N - 3) // 2 + 1,), lambda i: tl.sum(X[2 * i + k, k] ** 2, k)),
    "dilated window": lambda X: tl.Compute((N - 4, M), lambda i, j: tl.max(X[i + 2 * k, j], k)),
    "upsampled": lambda X: tl.Compute((3 * N, 7), lambda i, j: tl.sin(X[i // 3, j % 3])),
    "reversed diagonal": lambda X: tl.Compute((M,), lambda i: X[N - 1 - i, i] * X[0, -1]),
    "reshaped": lambda X: tl.ops.sin(X.reshape(M, N)).reshape(-1),
    "triangle": lambda X: tl.Compute((M,), lambda i: tl.sum(X[i, (j := tl.ReduceAxis(i + 1))] ** 2, j)),
    "clamped": lambda X: tl.Compute(X.shape, lambda i, j: tl.sum(X[tl.clip(i + k - 1, 0, N - 1), j] ** 2, k)),
    **{mode: lambda X, mode=mode: tl.pad(X, ((2, 1), (7, 3)), mode) for mode in fuzz.MODES},
}


@pytest.mark.parametrize("name", AFFINE)
def test_the_adjoint_of_an_affine_read_is_a_gather(name):
    (X,) = given = inputs(("N", "M"), N=7, M=3)
    assert not scatters_in(check(AFFINE[name](X), given))


def test_a_strided_window_sums_only_the_taps_that_reach_an_element():
    X, W, G = (
        tl.Placeholder((101,), name="X"),
        tl.Placeholder((3,), name="W"),
        tl.Placeholder((50,), name="G"),
    )
    gradient = tl.grad(tl.Compute((50,), lambda i: tl.sum(X[2 * i + k] * W[k], k)), X, G)
    assert "(tap, 0, 2)" in str(tl.lower(tl.Schedule(gradient)))


def test_reads_at_data_add_up_in_a_scatter():
    (X,), rows = inputs((4, 2)), tl.Constant(np.array([3, 0, 3]))
    picked = tl.Compute((3, 2), lambda i, c: X[rows[i], c])
    gradient = tl.grad(picked, X, 1.0)
    assert len(scatters_in([gradient])) == 1
    np.testing.assert_array_equal(tl.evaluate(gradient)[:, 0], [1, 0, 0, 2])


def test_only_the_last_assignment_to_an_element_has_a_gradient():
    X, start = tl.Placeholder((4,), "float64"), tl.Placeholder((3,), "float64")
    places, step = tl.Constant(np.array([2, 0, 2, 0])), tl.ReduceAxis(4)
    assigned = tl.Scatter((3,), places[step], tl.sqrt(X[step]), step, "last", start, where=step < 3)
    found = computed(assigned, {X: np.array([-1.0, 1, 4, 9]), start: np.ones(3)}, np.array([2.0, 3, 8]))
    assert [each.tolist() for each in found] == [[0, 1, 2, 0], [0, 3, 0]]


def test_the_untaken_side_gives_0_and_need_not_be_in_range():
    X = tl.Placeholder((4,), "float64")
    given, roots = {X: np.array([0, -1, 4, np.nan])}, tl.ops.sqrt(X)
    for root in (lambda i: tl.sqrt(X[i]), lambda i: roots[i]):
        output = tl.Compute((4,), lambda i, root=root: tl.where(X[i] > 0, root(i), 0))
        np.testing.assert_array_equal(computed(output.sum(), given)[0], [0, 0, 0.25, 0])
    steps = tl.Compute((4,), lambda i: tl.choose(i % 2, [X[i + 1] * X[i], tl.where(i > 1, X[i - 2] ** 3, 0)]))
    check(steps, {X: np.arange(4.0)})


def test_a_pair_of_one_particle_has_no_force():
    (X,) = given = inputs((5, 3))
    i, j = tl.ReduceAxis(5), tl.ReduceAxis(5)
    distance = tl.sqrt(sum((X[i, c] - X[j, c]) ** 2 for c in range(3)))
    check(tl.Compute((), lambda: tl.sum(tl.where(i != j, 1 / distance, 0), [i, j])), given)


def test_ties_share_and_a_product_may_have_zeros():
    X = tl.Placeholder((3,), "float64")
    for output, values, expected in [
        (X.max(), [2, 1, 2], [0.5, 0, 0.5]),
        (X.min(), [1, np.nan, 0], [0, 1, 0]),
        (X.max(), [-np.inf] * 3, [1 / 3] * 3),
        (tl.ops.max(X, initial=2), [2, 1, 2], [1 / 3, 0, 1 / 3]),
        (tl.Scatter((2,), k // 2, X[k], k, "max").sum(), [3, 3, 1], [0.5, 0.5, 1]),
        (X.prod(), [2, 0, 3], [0, 6, 0]),
        (X.prod(), [2, 0, 0], [0, 0, 0]),
        (tl.grad(X.prod(), X)[1], [2, 0, 0], [0, 0, 2]),
    ]:
        np.testing.assert_allclose(computed(output, {X: np.array(values, float)})[0], expected)


def test_a_fold_of_the_users():
    (X,) = given = inputs((2, "N"), N=5)
    steps = tl.ReduceAxis(N)

    def merge(a, b):
        (m, mean_a, spread_a), (n, mean_b, spread_b) = a, b
        share, gap = n / tl.maximum(m + n, 1), mean_b - mean_a
        return m + n, mean_a + gap * share, spread_a + spread_b + gap * gap * m * share

    check(
        tl.Compute((2,), lambda i: tl.reduce(merge, (1.0, X[i, steps], 0.0), steps, (0.0,) * 3, True)[2]),
        given,
    )


def test_a_func_is_differentiated_only_where_it_is_read():
    (X,) = given = inputs((4,))
    ratio = tl.Func(lambda x: tl.sin(X[x] / X[x % 2]))
    check(
        tl.Compute((4,), lambda i: tl.where(i > 0, ratio[i - 1], 0) * tl.where(i < 2, ratio[i + 2], 1)), given
    )


def test_recurrences_that_step_together_beside_their_own_results():
    X, rate = given = inputs((4,), ())

    def leapfrog(fields, t, i):
        p, v = fields
        return p[t - 1, i] + (v[t, i] - v[t, i - 1]) * rate, v[t - 1, i] + tl.sin(
            p[t - 1, i + 1] - p[t - 1, i]
        )

    p, v = tl.Recurrence((3, 4), leapfrog, initial=(lambda t, i: tl.extend(X)[i], 0.0))
    gradient = check(v, given)[0]
    outputs, given = [p, v, gradient], given | {tl.Schedule(gradient).tensor("cotangent"): np.ones((3, 4))}
    inputs_, arrays = list(given), list(given.values())
    np.testing.assert_allclose(
        tl.build(outputs, inputs_)(*arrays)[0], tl.evaluate(p, {X: arrays[0], rate: arrays[1]})
    )


def test_a_recurrence_that_reads_all_before_or_at_data():
    L, b = given = inputs((4, 4), (4,))
    parents = tl.Constant(np.array([-1, 0, 0, 2]))
    solved = tl.Recurrence(
        (4,), lambda S, i: (b[i] - tl.sum(L[i, (j := tl.ReduceAxis(i))] * S[j], j)) / (3 + L[i, i])
    )
    check(tl.Recurrence((4,), lambda S, i: tl.sin(S[parents[i]] + solved[i])), given)


def test_by_a_stage_in_the_middle_and_by_what_is_not_read():
    X, unread = inputs((2,), (3,))
    middle = X * 3
    gradients = tl.grad((middle * X).sum(), (middle, X, unread))
    assert [each.tolist() for each in tl.evaluate(gradients, {X: np.ones(2)})] == [[1, 1], [6, 6], [0, 0, 0]]


def test_narrow_floats_add_up_in_float32():
    X = tl.Placeholder((1,), "float16")
    (found,) = computed(tl.Compute((5000,), lambda i: X[0] * X[0]), {X: np.float16([0.5])}, 1.0)
    assert found.dtype == np.float16 and found[0] == 5000


def test_a_recurrence_that_is_read_only_where_an_index_is_in_range():
    X, rows = tl.Placeholder((3,), name="X"), tl.Constant([2, 7, -5, 2])
    S = tl.Recurrence((3,), lambda S, t: S[t - 1] + X[t])
    read = tl.Compute((4,), lambda i: tl.where((rows[i] >= 0) & (rows[i] < 3), S[rows[i]] ** 2, 0))
    np.testing.assert_array_equal(tl.build(tl.grad(read.sum(), X))(np.ones(3, "f4")), [12] * 3)


def test_a_sum_that_the_gradient_needs_is_computed_once():
    X, W = given = inputs((2, 3), (3, 4))
    output = tl.Compute((2, 4), lambda i, j: tl.gelu(tl.sum(X[i, k] * W[k, j], k)), "output")
    check(output, given)
    s = tl.Schedule([output, tl.grad(output, W, 1.0)])
    assert [tensor.name for tensor in s if s[tensor].reduce_axes] == ["output_sum", "d_X1"]


def test_a_gradient_prints_schedules_pickles_and_exports(tmp_path):
    X = tl.Placeholder(("N",), name="X")
    gradient = pickle.loads(pickle.dumps(tl.grad(tl.ops.tanh(X).sum(), X)))
    s = tl.Schedule(gradient)
    s[gradient].vectorize(s[gradient].axes[0], 4)
    assert gradient.name == "d_X" and "d_X[" in str(tl.lower(s))
    np.testing.assert_array_equal(tl.build(s)(np.zeros(5, "f4")), np.ones(5))
    assert all(path.stat().st_size for path in tl.build(s).export(tmp_path / "gradient"))


def test_what_has_no_gradient_is_named():
    X, counts = tl.Placeholder((3,), name="X"), tl.Placeholder((3,), "int32", "counts")
    ragged = tl.ReduceAxis(counts[0])
    halved = tl.Compute((3,), lambda i: tl.while_loop(lambda x: x > 1, lambda x: x / 2, X[i]), "halved")
    folded = tl.Compute((), lambda: tl.reduce(lambda a, b: a * b + 1, X[ragged], ragged, 1.0), "folded")
    hacked = tl.Compute((), lambda: (X[0].view("int32") >> 1).view("float32"), "hacked")
    for arguments, message in [
        ((halved.sum(), X), "halved has no gradient: it has a while_loop"),
        ((folded, X), "folded has no gradient: its tl.reduce has an extent that is data"),
        ((hacked, X), "hacked has no gradient: it computes with the bits of a float"),
        (((X * counts).sum(), counts), "no gradient by counts, which is int32"),
        ((X.argmax(), X), "no gradient of argmax, which is int64"),
        ((X.sum(), tl.extend(X)), "X_extended is a Func"),
        ((halved, X), r"halved has shape \(3,\), so its gradient needs cotangent="),
        ((halved, X, np.ones(2)), r"its cotangent cotangent has \(2,\)"),
        ((halved,), "say what the gradient is by"),
    ]:
        with pytest.raises(tl.DefinitionError, match=message):
            tl.grad(*arguments)
    other = tl.Placeholder((3,))
    np.testing.assert_array_equal(
        tl.evaluate(tl.grad((halved * other).sum(), other), {X: np.float32([1, 3, 8])}), [1, 0.75, 1]
    )


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 6, 7, 9, 10])
def test_random_programs(seed):
    assert fuzz.check(seed)[-1] in ("equal", "zero", "schedule refused")
