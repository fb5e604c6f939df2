import copy
import pickle

import numpy as np
import pytest

import tensorlang as tl

torch = pytest.importorskip("torch")


def normalized_rows(dtype="float64"):
    X, gain = tl.Placeholder(("M", "N"), dtype, "X"), tl.Placeholder(("N",), dtype, "gain")
    k = tl.ReduceAxis(X.shape[1])
    return tl.Compute(
        X.shape, lambda i, j: X[i, j] * tl.rsqrt(tl.sum(X[i, k] ** 2, k)) * gain[j], "unit rows"
    )


def in_numpy(x, gain):
    return x / np.sqrt((x * x).sum(axis=1, keepdims=True)) * gain


def in_torch(x, gain):
    return x / x.norm(dim=1, keepdim=True) * gain


def as_graph():
    graph = tl.Graph()
    x, gain = graph.input(("M", "N"), "float64"), graph.input(("N",), "float64")
    graph.output(x / tl.ops.sqrt(tl.ops.sum(x * x, 1, keepdims=True)) * gain)
    return graph


def tensors(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, dtype=dtype, generator=generator, requires_grad=True) for shape in shapes)


@pytest.fixture(scope="module", params=["kernel", "graph", "jitted"])
def layer(request):
    if request.param == "jitted":
        return tl.to_torch(tl.jit(in_numpy))
    return tl.to_torch(tl.build(normalized_rows() if request.param == "kernel" else as_graph()))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_is_refused(layer):
    x, gain = (each.detach() for each in tensors((3, 4), (4,)))
    with pytest.raises(tl.DefinitionError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: layer(x, gain), (x,), (x,))
    _, tangent = torch.func.jvp(lambda y: y * layer(x, gain), (x,), (x,))
    torch.testing.assert_close(tangent, x * in_torch(x, gain))


def test_it_has_pytorchs_values_and_two_derivatives(layer):
    given = tensors((3, 4), (4,))
    torch.testing.assert_close(layer(*given), in_torch(*given))
    assert torch.autograd.gradcheck(layer, given)
    assert torch.autograd.gradgradcheck(layer, given, fast_mode=True)


def test_it_passes_opcheck(layer):
    assert set(torch.library.opcheck(layer, tensors((3, 4), (4,))).values()) == {"SUCCESS"}


def test_it_compiles_as_one_graph(layer):
    def loss(x, gain, layer=layer):
        return layer(x.T.sin(), gain).square().sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for rows in (3, 5):
        given = tensors((4, rows), (4,))
        expected = torch.autograd.grad(loss(*given, in_torch), given)
        torch.testing.assert_close(torch.autograd.grad(compiled(*given), given), expected)
    torch.compiler.reset()


def test_it_pickles_and_copies_with_a_module(layer):
    given = tensors((3, 4), (4,))
    assert copy.deepcopy(layer) is layer
    torch.testing.assert_close(pickle.loads(pickle.dumps(layer))(*given), layer(*given))


def test_a_jitted_loop_stays_a_loop():
    @tl.jit
    def decayed(x):
        total = np.zeros_like(x[0])
        for row in x:
            total = total / 2 + row * row
        return total

    layer, given = tl.to_torch(decayed), tensors((20_000, 2))
    assert torch.autograd.gradcheck(layer, given, fast_mode=True)
    torch.library.opcheck(layer, given, test_utils="test_faketensor")


def test_the_backward_pass_reads_the_sums_of_the_forward_pass():
    layer = tl.to_torch(tl.build(normalized_rows()))
    saved = layer(*tensors((3, 4), (4,))).grad_fn.saved_tensors
    assert [tuple(each.shape) for each in saved] == [(3, 4), (4,), (3,)]


def test_what_traces_it_sees_the_operator(layer):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, gain = (each.detach() for each in tensors((3, 4), (4,)))
    traced = make_fx(lambda x, gain: layer(x, gain))(x, gain)
    torch.testing.assert_close(traced(x + 1, gain), in_torch(x + 1, gain))


def test_nothing_is_copied(monkeypatch):
    kernel, seen = tl.build(normalized_rows("float32")), []
    layer, call = tl.to_torch(kernel), kernel.__call__
    monkeypatch.setattr(kernel, "__call__", lambda *arrays: seen.extend([*arrays, call(*arrays)]) or seen[-1])
    given = torch.rand(5, 3), torch.rand(6)[::2]
    assert [each.data_ptr() for each in (*given, layer(*given))] == [each.ctypes.data for each in seen]
    assert tl.to_torch(kernel) is layer


def test_integers_numbers_and_several_results():
    table, rows = tl.Placeholder(("V", 3), "float64", "table"), tl.Placeholder(("N",), "int64", "rows")
    scale, k = tl.Placeholder((), "float64", "scale"), tl.ReduceAxis(3)
    found = tl.Compute((rows.shape[0], 3), lambda i, c: tl.tanh(table[rows[i], c] * scale), "found")
    best = tl.Compute(rows.shape, lambda i: tl.argmax(found[i, k], k), "best")
    layer = tl.to_torch(tl.build([best, found], [table, rows, scale]))
    (weights,), picked = tensors((4, 3)), torch.tensor([1, 1, 3])
    ours, expected = layer(weights, picked, 0.5), (weights[picked] * 0.5).tanh()
    torch.testing.assert_close(ours, (expected.argmax(1), expected))
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), weights) for each in (ours[1], expected)))


def test_a_jitted_function_takes_numbers_and_reads_its_state_at_each_call():
    offset = np.ones(3)

    @tl.jit
    def powers(x, n, y, scale=2.0):
        return (x + offset) ** n * scale, y, (x * y).sum()

    layer, (x, y) = tl.to_torch(powers), tensors((3,), (3,))
    assert torch.autograd.gradcheck(lambda x, y: layer(x, 3, y), (x, y))
    offset[:] = 2
    first, same, _ = layer(x, 2, y, 0.5)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], x + 2)
    assert same.data_ptr() != y.data_ptr()


def test_complex_numbers_follow_pytorchs_convention():
    Z = tl.Placeholder((3,), "complex128", "Z")
    layer = tl.to_torch(
        tl.build(tl.Compute((3,), lambda i: tl.exp(Z[i]) * tl.conj(Z[2 - i]) + tl.sign(Z[i])))
    )
    assert torch.autograd.gradcheck(layer, tensors((3,), dtype=torch.complex128))


def test_bfloat16():
    X = tl.Placeholder((3,), "bfloat16")
    (x,) = tensors((3,), dtype=torch.bfloat16)
    tl.to_torch(tl.build(X * X))(x).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x)


def test_what_has_no_gradient_fails_only_in_the_backward_pass():
    X = tl.Placeholder((2,), name="X")
    halved = tl.Compute((2,), lambda i: tl.while_loop(lambda x: x > 1, lambda x: x / 2, X[i]), "halved")
    result = tl.to_torch(tl.build(halved))(torch.tensor([3.0, 8.0], requires_grad=True))
    assert result.tolist() == [0.75, 1]
    with pytest.raises(tl.DefinitionError, match="halved has no gradient: it has a while_loop"):
        result.sum().backward()


def test_mistakes_are_named():
    layer = tl.to_torch(tl.build(normalized_rows("float32")))
    for given, message in [
        ((torch.ones(2, 3),), "takes 2 arguments, found 1"),
        ((np.ones((2, 3)), torch.ones(3)), "takes tensors and numbers, found ndarray"),
        ((torch.ones(2, 3).double(), torch.ones(3)), "input X must have dtype float32"),
        ((torch.ones(2, 3), torch.ones(4)), "gain"),
    ]:
        with pytest.raises(tl.ArgumentError, match=message):
            layer(*given)
    with pytest.raises(tl.ArgumentError, match="N, that is no axis of an input"):
        tl.to_torch(tl.build(tl.Compute(("N",), lambda i: i)))
    with pytest.raises(tl.ArgumentError, match=r"Put @tl\.jit on it"):
        tl.to_torch(in_numpy)
