"""Gradients of random NumPy functions with loops, branches and writes, against finite differences.

python -m tests.autodiff.fuzz --kind loops --programs 200
"""

import linecache
import random
from unittest import mock

import numpy as np

import tensorlang as tl
from tensorlang.graph.reversal import checkpoints


class Function:
    """`s` and `r` are numbers, `u` and `v` vectors of `n`, and `A` a square matrix."""

    def __init__(self, rng):
        self.rng, self.counters = rng, 0
        self.lines = ["def f(u, A):", "    n, s, r, v = len(u), 0.1, u[0], np.zeros_like(u)"]
        self.loop(1, [])
        self.block(1, [], 1)
        self.lines.append("    return s + np.sin(r) + np.cos(u) @ (v + 1) + np.sum(np.sin(A + 1))")

    def index(self, counters):
        i = self.rng.choice(counters or ["0"])
        return self.rng.choice(
            [i, i, i, f"{i} - 1", f"n - 1 - {i}", f"(2 * {i} + 1) % n", "-1", "np.argmax(u)"]
        )

    def number(self, counters, depth=1):
        rng, i, j = self.rng, self.index(counters), self.index(counters)
        if depth:
            form = rng.choice(["{} * {}", "{} - {}", "np.sin({}) + {}", "max({}, {} + 0.01)"])
            return f"np.tanh({form.format(*(self.number(counters, 0) for _ in range(2)))})"
        end = rng.choice(counters or ["1"])
        reads = ["s", "r", f"u[{i}]", f"v[{i}]", f"A[{i}, {j}]", f"A[{i}, {j}]"]
        return rng.choice([*reads, f"({self.vector(counters, 0)}).sum()", f"(u[:{end}] @ A[{i}, :{end}])"])

    def vector(self, counters, depth=1):
        rng, i = self.rng, self.index(counters)
        if depth:
            a, b = (self.vector(counters, 0) for _ in range(2))
            return f"np.tanh({rng.choice([f'{a} * {b}', f'{a} + {self.number(counters, 0)}', f'A @ {a}'])})"
        return rng.choice(["u", "v", f"A[{i}]", f"A[:, {i}]", "u[::-1]", "np.cumsum(v)", "np.roll(u, 1)"])

    def block(self, depth, counters, count):
        rng = self.rng
        for _ in range(count):
            roll, i, j = rng.random(), self.index(counters), self.index(counters)
            sign = rng.choice(["=", "+=", "*= 1 + 0.1 *"])
            if roll < 0.15 and depth < 3:
                self.loop(depth, counters)
            elif roll < 0.35 and depth < 4:
                self.line(depth, f"if {self.number(counters)} > 0.013:")
                if counters and rng.random() < 0.25:
                    self.line(depth + 1, rng.choice(["break", "continue"]))
                    continue
                self.block(depth + 1, counters, 1)
                if rng.random() < 0.5:
                    self.line(depth, "else:")
                    self.block(depth + 1, counters, 1)
            elif roll < 0.7:
                place = rng.choice(["s", "r", f"u[{i}]", f"v[{i}]", f"A[{i}, {j}]", "v[1::2]"])
                self.line(depth, f"{place} {sign} {self.number(counters)}")
            elif roll < 0.75:
                self.line(depth, rng.choice(["s, r = r, s", "u, v = v, u", "u[1:] += 0.1 * u[:-1]"]))
            else:
                place = rng.choice(["u", "v", "u[:]", f"A[{i}]", f"A[:, {i}]"])
                self.line(depth, f"{place} {sign} {self.vector(counters)}")

    def loop(self, depth, counters):
        self.counters += 1
        counter, outer = f"i{self.counters}", self.rng.choice(counters or ["n"])
        steps = self.rng.choice(["n", "n", outer, "1, n, 2", "n - 1, -1, -1", None])
        if steps:
            self.line(depth, f"for {counter} in range({steps}):")
        else:
            self.line(depth, f"{counter} = 0")
            self.line(depth, f"while {counter} < n - 1 and s < 0.9:")
            self.line(depth + 1, f"{counter} += 1")
        self.block(depth + 1, [*counters, counter], self.rng.randint(1, 3))

    def line(self, depth, text):
        self.lines.append("    " * depth + text)


def check(seed, schedule=None):
    """Raise at a fault, or return how it ended. Its schedules are always automatic."""
    rng, data, names = random.Random(seed), np.random.default_rng(seed), {"np": np}
    source, filename = "\n".join(Function(rng).lines) + "\n", f"<loops {seed}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    exec(compile(source, filename, "exec"), names)
    n = rng.choice([5, 6, 9])
    arrays = [data.uniform(-1, 1, shape) for shape in (n, (n, n))]
    directions = [data.normal(size=each.shape) for each in arrays]

    def along(step):
        return names["f"](*(x + step * direction for x, direction in zip(arrays, directions, strict=True)))

    try:
        try:
            tl.jit(names["f"]).graph(*arrays)
        except tl.DefinitionError:
            return ["refused by jit"]
        with mock.patch.object(checkpoints, "SHORTEST_TAPE", rng.choice([0, 0, 1 << 20])):
            value, gradients = tl.value_and_grad(names["f"], (0, 1))(*arrays)
        np.testing.assert_allclose(value, along(0), rtol=1e-9)
        ours = sum(np.sum(x * direction) for x, direction in zip(gradients, directions, strict=True))
        slopes = [(along(step) - along(-step)) / (2 * step) for step in (1e-6, 3e-8)]
        assert np.isclose(ours, slopes, rtol=1e-5, atol=1e-6).any(), f"the slope is {slopes[0]}, not {ours}"
    except Exception as error:
        error.add_note(f"seed {seed}, at n = {n}:\n{source}")
        raise
    return ["equal"]
