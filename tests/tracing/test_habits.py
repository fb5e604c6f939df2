"""The habits of real code: objects and functions as arguments, counters, and generated functions."""

import collections
import copy
import dataclasses
import logging
import types

import numpy as np
import pytest
import sympy

import tensorlang as tl
from tensorlang.tracing import traced_call, variant
from tests.tracing.differential import Evaluated, agree

X = np.linspace(-1, 1, 6)


@pytest.fixture
def counts(monkeypatch):
    counts = collections.Counter()

    def counted(name, function):
        return lambda *given, **named: counts.update([name]) or function(*given, **named)

    monkeypatch.setattr(variant, "Model", counted("compiles", Evaluated))
    monkeypatch.setattr(traced_call, "Trace", counted("traces", traced_call.Trace))
    return counts


class Layer:
    def __init__(self, weight, activation):
        self.weight, self.activation = weight, activation

    def __call__(self, x):
        return self.activation(x * self.weight)


class Simulation:
    scale = 2.0

    def __init__(self):
        self.u, self.old, self.time, self.steps = X.copy(), X * 0, 0.0, 0
        self.layers = [Layer(X + 2, np.tanh), Layer(X - 2, lambda x: x / 2)]
        self.layers[0].owner = self
        self.history, self.log, self.random = [], logging.getLogger(), np.random.default_rng()

    @property
    def change(self):
        return (self.u - self.old) * self.scale

    def step(self, dt):
        u = self.u + dt * self.change
        for layer in self.layers:
            u = layer(u)
        self.old, self.u = self.u, u + self.steps
        self.time += dt
        self.steps += 1
        return self.layers[0].owner, u.sum()


class JittedSimulation(Simulation):
    step = tl.jit(Simulation.step)


def test_a_method_reads_and_assigns_its_own_object(counts):
    plain, jitted = Simulation(), JittedSimulation()
    for n in range(12):
        if n == 8:
            counts.clear()
        for each in (plain, jitted):
            before = each.u
            owner, total = each.step(0.1 * n)
            each.history.append(total)
            each.layers[1].weight += 1
            assert owner is each and each.old is before
    np.testing.assert_allclose(jitted.u, plain.u)
    np.testing.assert_allclose(jitted.history, plain.history)
    assert (jitted.time, jitted.steps, type(jitted.steps)) == (plain.time, 12, int) and not counts
    other = JittedSimulation()
    other.scale = plain.scale = 5.0
    other.u, other.old = plain.u, plain.old
    assert other.step(1.0)[1] == pytest.approx(
        (vars(plain).update(layers=other.layers) or plain.step(1.0))[1]
    )


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    mass: float = 1.0
    name: str = "ball"


@dataclasses.dataclass(slots=True)
class Slots:
    value: np.ndarray


Pair = collections.namedtuple("Pair", "state rate")


@pytest.mark.filterwarnings("error")
def test_dataclasses_go_in_and_come_out(counts):
    def advance(pair, box, options):
        box.value = box.value + options.shift
        moved = dataclasses.replace(pair.state, position=pair.state.position * pair.rate / pair.state.mass)
        return Pair(moved, pair.rate), copy.copy(box), moved

    jitted = tl.jit(advance)
    for n in range(1, 5):
        box = Slots(X)
        pair, twin, moved = jitted(Pair(State(X, 2.0 * n), 3.0), box, types.SimpleNamespace(shift=n + 0.5))
        assert type(pair) is Pair and pair.state is moved and (moved.mass, moved.name) == (2.0 * n, "ball")
        np.testing.assert_allclose(moved.position, X * 3 / (2 * n))
        np.testing.assert_allclose([box.value, twin.value], [X + n + 0.5] * 2)
    assert counts["compiles"] == 1


def test_a_function_is_an_argument_whose_state_is_read_at_each_call(counts):
    rates = X.copy()
    decay, grow = (lambda y: -rates * y), tl.jit(lambda y: y * y)
    euler = tl.jit(lambda f, y: y + 0.5 * f(y))
    for f in (decay, grow, np.sin, decay, decay):
        rates += 1
        np.testing.assert_allclose(euler(f, X), X + 0.5 * f(X))


def test_a_list_of_objects_cannot_be_changed():
    with pytest.raises(tl.DefinitionError, match="cannot change a list"):
        tl.jit(lambda layers: layers.pop() and None)([Layer(X, None)])


def test_an_int_that_keeps_changing_becomes_data(counts):
    def adam(x, step, axis):
        return x.sum(axis) / (1 - 0.9**step) + step % 3, step + 1

    agree(adam, *([X, step, 0] for step in range(1, 8)))
    counts.clear()
    jitted = tl.jit(adam)
    assert [jitted(X, step, 0)[1] for step in range(1, 50)] == list(range(2, 51))
    assert counts["compiles"] == 4 and counts["traces"] == 5


def test_one_whose_value_python_needs_stays_static_and_shares_code(counts):
    jitted = tl.jit(lambda x, n: x * len(str(n)) * n)
    for n in range(2, 30):
        np.testing.assert_allclose(jitted(X, n), X * len(str(n)) * n)
    assert counts["compiles"] < 8


def test_the_array_api():
    def standardized(x):
        xp = x.__array_namespace__()
        ones = xp.ones(x.shape, dtype=x.dtype, device=x.device)
        return xp.concat([x - xp.mean(x), ones]) / xp.std(x, correction=1) + xp.linalg.vector_norm(x)

    np.testing.assert_allclose(tl.jit(standardized, strict=True)(X), standardized(X))


def test_functions_from_sympy():
    x, y = sympy.symbols("x y")
    formulas = [
        sympy.Matrix([sympy.sin(x) * y**2, sympy.exp(-x / 2) + sympy.pi * y]).jacobian([x, y]) * x,
        sympy.Piecewise((x, (x > 0) & (y < 1)), (sympy.Max(x, y, 0.5), True)) + abs(x) + sympy.erf(y),
        [sympy.sqrt(x**2 + 1) * sympy.I, sympy.Heaviside(x), sympy.atan2(x, y)],
    ]
    for formula in formulas:
        function = sympy.lambdify((x, y), formula, cse=True)
        agree(function, [X, X * 2], [0.25, -1.5])
        tl.jit(function, strict=True).graph(X, X * 2)
