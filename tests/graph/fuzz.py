"""Random graphs against NumPy, as built, after each pass alone, and after all of them.

    python -m tests.graph.fuzz --first 0 --count 5000 --compile-every 20

A program is NumPy source, which a mismatch prints. Every graph is checked with `tl.evaluate`, and some are
compiled too. Data are small integers, so most results are exact and have to match bit for bit.
"""

import argparse
import random
import sys
from typing import NamedTuple

import numpy as np

import tensorlang as tl
from tensorlang.graph.definitions import as_tensor
from tensorlang.graph.node import Node
from tensorlang.ir.expr import Var
from tensorlang.ops.operator import frozen
from tensorlang.tracing.trace import Trace

PASSES = [getattr(tl.passes, name) for name in tl.passes.__all__ if name not in ("DEFAULT", "run")]
SIZES = (1, 2, 3, 3, 4, 5, 9)
DTYPES = ("float32", "float32", "float32", "float64", "int32", "int8")
MOST_ELEMENTS = 800


class Item(NamedTuple):
    name: str
    array: np.ndarray
    is_exact: bool  # every correct implementation gives these bits


class Program:
    def __init__(self, seed):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.inputs, self.constants, self.items, self.lines = {}, {}, [], []
        self.dims = {size: f"n{size}" for size in SIZES[1:] if self.random.random() < 0.25}
        side = self.random.choice(SIZES)
        is_square = self.random.random() < 0.3
        shape = [side if is_square else self.random.choice(SIZES) for _ in range(self.random.randint(1, 4))]
        self.new_array(shape[-3:] if np.prod(shape) > MOST_ELEMENTS else shape, self.inputs)
        makers = [self.binary] * 6 + [self.reduce] * 4 + [self.unary, self.transpose, self.reshape] * 2
        makers += [self.subscript, self.broadcast, self.matmul, self.gather, self.where, self.write]
        for _ in range(self.random.randint(2, 12)):
            self.random.choice(makers)(self.pick())
        others = self.random.sample(self.items, min(self.random.choice([0, 0, 1, 2]), len(self.items)))
        self.outputs = [self.items[-1], *others]

    def __str__(self):
        arrays = self.inputs | self.constants
        given = [f"{name} = np.array({x.tolist()}, '{x.dtype}')" for name, x in arrays.items()]
        return "\n".join(
            [*given, *self.lines, f"# Dims {self.dims}, outputs {[x.name for x in self.outputs]}"]
        )

    def new_array(self, shape, among):
        name = f"{'x' if among is self.inputs else 'c'}{len(among)}"
        among[name] = self.data.integers(-4, 5, shape).astype(self.random.choice(DTYPES))
        self.items.append(Item(name, among[name], True))
        return self.items[-1]

    def pick(self, fits=lambda item: True):
        """Mostly a recent value, so that chains grow, and sometimes an old one, so that values are shared."""
        found = list(filter(fits, self.items))
        return found[max(-len(found), -1 - int(self.random.expovariate(0.7)))] if found else None

    def partner(self, x):
        def broadcasts(item):
            pairs = zip(item.array.shape[::-1], x.array.shape[::-1], strict=False)
            return item is not x and all(a == b or 1 in (a, b) for a, b in pairs)

        if self.random.random() < 0.7 and (old := self.pick(broadcasts)):
            return old
        shape = [self.random.choice([n, n, 1]) for n in x.array.shape[self.random.choice([0, 0, 1]) :]]
        return self.new_array(shape, self.random.choice([self.inputs, self.constants]))

    def emit(self, source, *used, rounds=False, sums=False, then=""):
        """`rounds` marks an estimate, and `sums` a sum whose order is free."""
        name = f"v{len(self.lines)}"
        line = f"{name} = {source}" + then.replace("$", name)
        scope = {"np": np} | {item.name: item.array for item in used}
        exec(line, scope)
        result = np.asarray(scope[name])
        if (
            0 < result.size <= MOST_ELEMENTS
            and result.ndim <= 5
            and np.abs(result.astype(float)).max() < 1000
        ):
            is_whole = all((item.array % 1 == 0).all() for item in used)
            is_exact = all(item.is_exact for item in used) and not rounds and (is_whole or not sums)
            self.lines.append(line)
            self.items.append(Item(name, result, is_exact))

    def axis(self, x, extra=0):
        return self.random.randrange(-x.array.ndim - extra, x.array.ndim + extra)

    def unary(self, x):
        forms = [
            "-{}",
            "abs({})",
            "{} * 2",
            "3 - {}",
            "{} * 0.5",
            "np.sqrt(abs({}) + np.float32(200))",
            "{} ** 2",
        ]
        form = self.random.choice([*forms, "{}.astype('float32')", "np.tanh({}.astype('float32'))"])
        self.emit(form.format(x.name), x, rounds="tanh" in form)

    def binary(self, x):
        forms = ["{} + {}", "{} - {}", "{} * {}", "{} / (abs({}) + 200.0)", "np.maximum({}, {})"]
        pair = self.random.sample([x, self.partner(x)], 2)
        self.emit(self.random.choice(forms).format(*(item.name for item in pair)), *pair)

    def where(self, x):
        y = self.partner(x)
        if x.is_exact and y.is_exact:
            self.emit(f"np.where({x.name} < {y.name}, {self.random.choice([y.name, '1'])}, {x.name})", x, y)

    def reduce(self, x):
        if not x.array.ndim:
            return
        name = self.random.choice(["sum", "sum", "sum", "max", "min", "mean", "var", "argmax"])
        axis = self.random.choice([self.axis(x), self.axis(x), -1, -1, None, (0, -1)[: x.array.ndim]])
        if name != "argmax" or (x.is_exact and not isinstance(axis, tuple)):
            call = f"{x.name}.{name}(axis={axis}, keepdims={self.random.random() < 0.6})"
            self.emit(call, x, rounds=name in ("mean", "var"), sums=name == "sum")

    def transpose(self, x):
        order = self.random.sample(range(x.array.ndim), x.array.ndim)
        self.emit(f"np.transpose({x.name}, {[n - self.random.choice([0, len(order)]) for n in order]})", x)

    def reshape(self, x):
        shape = [f"{x.name}.shape[{n}]" for n in range(x.array.ndim)]
        at = self.random.randrange(len(shape) + 1)
        match self.random.randrange(4):
            case 0:
                shape.insert(at, "1")
            case 1:
                shape[at : at + 2] = ["-1"]
            case 2:
                self.random.shuffle(shape)
            case 3:
                shape = [str(self.random.choice([n for n in (1, 2, 3) if x.array.size % n == 0])), "-1"]
        self.emit(f"np.reshape({x.name}, [{', '.join(shape)}])", x)

    def key(self, x):
        choices = [":", ":", "1:", ":-1", "::2", "::-1", "-2::-2", "0", "-1", "None, :", ":1"]
        return ", ".join(["..."] + [self.random.choice(choices) for _ in x.array.shape[-2:]])

    def subscript(self, x):
        self.emit(f"{x.name}[{self.key(x)}]", x)

    def write(self, x):
        if x.array.ndim:
            change = self.random.choice(["+= 1", "= 2", f"*= {x.name}.min()"])
            self.emit(f"{x.name}.copy()", x, then=f"; $[{self.key(x)}] {change}")

    def broadcast(self, x):
        shape = [self.random.choice(SIZES) if n == 1 else n for n in (1, *x.array.shape)]
        self.emit(f"np.broadcast_to({x.name}, {shape[self.random.randrange(2) :]})", x)

    def matmul(self, x):
        if x.array.ndim:
            shape = [x.array.shape[-1], self.random.choice(SIZES)][: self.random.choice([1, 2, 2])]
            y = self.pick(lambda item: item.array.shape[:1] == x.array.shape[-1:] and item.array.ndim == 2)
            y = y or self.new_array(shape, self.random.choice([self.inputs, self.constants]))
            self.emit(f"{x.name} @ {y.name}", x, y, sums=True)

    def gather(self, x):
        if x.array.ndim:
            y, axis = self.pick(lambda item: item.array.shape == x.array.shape), self.axis(x)
            mode = self.random.choice(["constant", "edge", "reflect", "wrap"])
            forms = [
                f"np.concatenate([{x.name}, {y.name}], {axis})",
                f"np.take({x.name}, [-1, 0, 0], {axis})",
                f"np.pad({x.name}, (1, 0), '{mode}')",
                f"np.cumsum({x.name}, {axis})",
            ]
            self.emit(self.random.choice(forms), x, y)

    def graph(self):
        used = {self.dims[n]: n for x in self.inputs.values() for n in x.shape if n in self.dims}
        trace = Trace({Var.size(name): size for name, size in used.items()})
        scope = {"np": np} | {name: trace.constant(x, name) for name, x in self.constants.items()}
        for name, x in self.inputs.items():
            scope[name] = trace.input([self.dims.get(n, n) for n in x.shape], x.dtype, name)
        with trace.running():
            exec("\n".join(self.lines), scope)
        trace.output([scope[item.name] for item in self.outputs])
        return trace.with_nodes(trace.nodes, trace.outputs)

    def compare(self, results, stage):
        scale = max(np.abs(item.array.astype(float)).max() for item in self.items)
        for item, found in zip(
            self.outputs, results if isinstance(results, tuple) else [results], strict=True
        ):
            tolerance = 0 if item.is_exact else 1e-4 * max(scale, 1)
            where = f"{item.name} {stage}"
            assert (found.shape, found.dtype) == (item.array.shape, item.array.dtype), where
            assert (np.abs(found.astype(float) - item.array) <= tolerance).all(), f"{where}: found {found}"


class Interpreter:
    """Runs graphs with `tl.evaluate`, node by node. A node that a pass left alone is computed only once."""

    def __init__(self, sizes):
        self.sizes, self.known = sizes, {}

    def __call__(self, graph, *arrays):
        values = dict(zip(graph.inputs, arrays, strict=True))
        for node in graph.nodes:
            if node.op == "constant":
                values[node] = node.array
            elif node.body:
                (values[node],) = self(node.body, *map(values.get, node.inputs))
            elif node.op != "input":
                operands = [values[x] if isinstance(x, Node) else x for x in node.operands]
                key = node.op, frozen([operands, list(node.attrs.values())])
                if key not in self.known:
                    self.known[key] = self.evaluate(node, values)
                values[node] = self.known[key]
        return tuple(values[node] for node in graph.outputs)

    def evaluate(self, node, values):
        tensors = {x: x.type.placeholder(x.name) for x in node.inputs}
        every_size = tl.Placeholder((0, *self.sizes))
        given = {tensors[x]: values[x] for x in tensors} | {
            every_size: np.empty((0, *self.sizes.values()), "f")
        }
        return tl.evaluate(as_tensor(node, tensors), given)


def check(seed, compiles):
    program = Program(seed)
    try:
        graph, arrays = program.graph(), list(program.inputs.values())
        before, evaluate = repr(graph), Interpreter({name: size for size, name in program.dims.items()})
        program.compare(evaluate(graph, *arrays), "as built")
        shuffled = program.random.sample(PASSES, len(PASSES))
        for passes in (*([each] for each in PASSES), shuffled, tl.passes.DEFAULT):
            if (result := tl.passes.run(graph, passes)) is not graph:
                program.compare(evaluate(result, *arrays), f"after {[each.__name__ for each in passes]}")
        assert repr(graph) == before, "a pass changed its argument"
        if compiles:
            program.compare(tl.build(graph)(*arrays), "compiled")
    except Exception as error:
        error.add_note(f"seed {seed}:\n{program}")
        raise


def main():
    parser = argparse.ArgumentParser("python -m tests.graph.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--compile-every", type=int, default=20, metavar="N")
    arguments = parser.parse_args()
    failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            check(seed, seed % arguments.compile_every == 0)
        except Exception as error:
            failures += 1
            print(f"{type(error).__name__}: {error}", *error.__notes__, sep="\n", end="\n\n", flush=True)
    print(f"{arguments.count} graphs, {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
