"""Gradients of random programs in float64, against finite differences.

python -m tests.autodiff.fuzz --programs 500 --seed 0
"""

import argparse
import collections
import faulthandler
import os
import random
import re
import signal
import time
import traceback

import numpy as np

import tensorlang as tl
from tensorlang.ir.definition import Formula, tensors_behind
from tests.autodiff import fuzz_loops
from tests.fuzz import harness
from tests.fuzz.schedules import Steps

SIZES = ("N", "N", "M", "M", "1", "3", "4", "(N + 2)", "(2 * M)")
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
# The expansions of the costly functions would take most of a compile, so few compiled programs have them.
UNARY = (
    *("wave({})", "squash({})", "tl.abs({})", "-{}", "tl.clip({}, -0.6, 0.7)"),
    *("tl.where({0} > 0.1, tl.sqrt({0}), 0.3)",),
)
COSTLY_UNARY = (
    *("tl.sin({})", "tl.tanh({})", "tl.sigmoid({})", "tl.gelu({})", "tl.erf({})", "tl.elu({})"),
    *("tl.exp(tl.cos({}))", "tl.log1p({} ** 2)", "tl.where({0} < 0.05, 0.2, tl.log({0}))"),
    *("tl.abs(tl.exp(1j * {0}) + tl.conj({0} * (0.2 + 0.1j)) + 3)",),
)
BINARY = (
    *("({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / (2 + wave({})))"),
    *("tl.maximum({}, {})", "tl.minimum({}, {})"),
)
COSTLY_BINARY = ("tl.logaddexp({}, {})", "tl.hypot({}, 1 + {} ** 2)")
SCHEDULES = (*["none"] * 6, "automatic", "hinted", "random", "random")
COUNTED = re.compile(r"tl\.(where|choose|sum|prod|max|min|reduce|extend)\(")
STEP = 1e-6


def wave(x):
    return 2 * x / (1 + x * x)


def squash(x):
    return x / tl.sqrt(1 + x * x)


def whole_number(x, count):
    """From 0 up to the count, and the same after a small step."""
    return tl.floor(x * 7 + 0.37).astype("int32") % count


class Program:
    """`lines` define the Placeholders, `loss` and `outputs`."""

    def __init__(self, rng, is_costly):
        self.unary, self.binary = UNARY + COSTLY_UNARY * is_costly, BINARY + COSTLY_BINARY * is_costly
        self.rng, self.shapes, self.funcs, self.kinds, self.count = rng, {}, {}, [], 0
        self.sizes = {"N": rng.choice([1, 2, 3, 5, 7, 17]), "M": rng.choice([1, 2, 4, 6, 9])}
        self.dims = [name for name in self.sizes if rng.random() < 0.5]
        self.lines = [f"{n} = {f'tl.Dim({n!r})' if n in self.dims else v}" for n, v in self.sizes.items()]
        self.inputs = [f"X{n}" for n in range(rng.choice([1, 2, 2]))]
        for name in self.inputs:
            self.shapes[name] = self.shape()
            self.lines.append(f"{name} = tl.Placeholder({spelled(self.shapes[name])}, 'float64', {name!r})")
        stages = (self.map, self.map, self.reduction, self.reduction, self.func, self.pair, self.scatter)
        stages += (self.recurrence, self.operator)
        for n in range(rng.choice([1, 1, 2, 2, 3])):
            stage = rng.choice(stages)
            self.kinds.append(stage.__name__)
            stage(f"T{n}")
        self.map("Y")
        self.lines.append("loss = as_loss(Y)")
        listed = f"[{', '.join(self.inputs)}]"
        if rng.random() < 0.2:
            self.kinds.append("second order")
            self.lines.append(f"loss = as_loss(tl.grad(loss, {self.inputs[0]}))")
        self.lines.append(f"outputs = tl.grad(loss, {listed})")

    def shape(self):
        return [self.rng.choice(SIZES) for _ in range(self.rng.choice([1, 1, 2, 2, 2, 3]))]

    def axis(self, extent):
        self.count += 1
        return f"k{self.count}", f"(k{self.count} := tl.ReduceAxis({extent}))"

    def index(self, axes, depth):
        """Any integer."""
        rng, (a, b) = self.rng, self.rng.choices(list(axes), k=2)
        if depth and rng.random() < 0.1:
            return f"whole_number({self.read(axes, 0)}, 5)"
        forms = (a, a, f"{a} + {rng.randint(-2, 2)}", f"{a} + {b} - 1", f"2 * {a} + {b}", f"{a} - {b}")
        forms += (
            f"{a} // 2",
            f"({a} + {b}) % 3",
            f"3 * {a} - 1",
            f"{axes[a]} - 1 - {a}",
            "0",
            f"{a} * {b} % 5",
        )
        forms += (f"{a} * {axes[b]} + {b}", f"({a} - 1) // 3 + {b}", f"{a} + 2 * {b}", f"{a} // {axes[b]}")
        return rng.choice(forms)

    def read(self, axes, depth):
        rng, names = self.rng, [*self.shapes, *self.funcs]
        name = names[-1] if rng.random() < 0.6 else rng.choice(names)
        name = self.latest if rng.random() < 0.5 and hasattr(self, "latest") else name
        if name in self.funcs:
            return f"{name}[{', '.join(self.index(axes, depth) for _ in range(self.funcs[name]))}]"
        way, indices, tests = rng.choice(["extend", "where", "clip", "mod"]), [], []
        for size in self.shapes[name]:
            if (
                own := [axis for axis in axes if axes[axis] == size and axis[0] != "x"]
            ) and rng.random() < 0.7:
                indices.append(rng.choice(own))
                continue
            index = f"({self.index(axes, depth)} + 0 * {next(iter(axes))})"
            tests += [f"({index} >= 0) & ({index} < {size})"] * (way == "where")
            indices.append(
                {"clip": f"tl.clip({index}, 0, {size} - 1)", "mod": f"{index} % {size}"}.get(way, index)
            )
        source = f"tl.extend({name}, {rng.choice(MODES)!r})" if way == "extend" else name
        read = f"{source}[{', '.join(indices)}]"
        return f"tl.where({' & '.join(tests)}, {read}, 0.25)" if tests else read

    def value(self, axes, depth=2, leaves=()):
        rng, roll = self.rng, self.rng.random()
        if not depth or roll < 0.15:
            return rng.choice(leaves) if leaves and rng.random() < 0.6 else self.read(axes, 1)
        a, b = (self.value(axes, depth - 1, leaves) for _ in range(2))
        if roll < 0.4:
            return rng.choice(self.unary).format(a)
        if roll < 0.8:
            return rng.choice(self.binary).format(a, b)
        if roll < 0.87:
            return f"tl.where({self.read(axes, 0)} > 0.013, {a}, {b})"
        if roll < 0.92:
            return f"tl.choose(({self.index(axes, 1)}) % 3, [{a}, {b}, 0.5])"
        return self.reduced(axes, depth - 1, leaves)

    def reduced(self, axes, depth, leaves=()):
        rng, kind = self.rng, self.rng.choice(["sum"] * 5 + ["max", "min", "prod", "reduce"])
        inner, made = dict(axes), []
        for _ in range(rng.choice([1, 1, 2])):
            extent = bound = rng.choice([*SIZES, "2", "3"])
            if leaves and kind == "reduce":
                extent = bound = "2"
            elif (own := [x for x in axes if x[0] != "x"]) and rng.random() < 0.2:
                extent, bound = f"{(outer := rng.choice(own))} + 1", axes[outer]
            elif not depth and kind != "reduce" and rng.random() < 0.2:
                extent, bound = f"1 + whole_number({self.read(axes, 0)}, {bound})", bound
            name, definition = self.axis(extent)
            inner[name] = bound
            made.append(definition)
        value = self.value(inner, depth, leaves)
        if kind == "sum" and rng.random() < 0.4:
            value = f"{self.read(inner, 0)} * {self.read(inner, 0)}"
        value = f"1 + 0.2 * wave({value})" if kind == "prod" else value
        axis = f"axis=[{', '.join(list(inner)[len(axes) :])}]"
        if kind == "reduce":
            step = "lambda s, x: (wave(s[0] * x) + 0.5 * s[1], squash(s[0] + x))"
            total = f"tl.reduce({step}, {value}, {axis}, initial=({self.read(axes, 0)}, np.float64(1)))[0]"
        else:
            total = (
                f"squash(0.3 * tl.{kind}({value}, {axis}))"
                if rng.random() < 0.5
                else f"tl.{kind}({value}, {axis})"
            )
        return f"({', '.join(made)}, {total})[-1]"

    def compute(self, names, make):
        shape = self.shape() if self.rng.random() < 0.5 else self.rng.choice(list(self.shapes.values()))
        axes = dict(zip("ijl", shape, strict=False))
        function = f"lambda {', '.join(axes)}: {make(axes)}"
        title = repr(names[0]) if len(names) == 1 else names
        self.lines.append(f"{', '.join(names)} = tl.Compute({spelled(shape)}, {function}, {title})")
        self.shapes |= dict.fromkeys(names, shape)
        self.latest = names[0]

    def map(self, name):
        self.compute([name], self.value)

    def reduction(self, name):
        self.compute([name], lambda axes: self.reduced(axes, self.rng.choice([0, 1])))

    def pair(self, name):
        self.compute([name, f"{name}b"], lambda axes: f"({self.value(axes)}, {self.value(axes, 1)})")

    def func(self, name):
        axes = {f"x{n}": "3" for n in range(self.rng.choice([1, 2]))}
        a, b = self.read(axes, 0), self.read(axes, 0)
        value = self.rng.choice(self.binary).format(a, self.rng.choice(self.unary).format(b))
        self.lines.append(f"{name} = tl.Func(lambda {', '.join(axes)}: {value}, name={name!r})")
        self.funcs[name], self.latest = len(axes), name

    def operator(self, name):
        rng, source = self.rng, self.rng.choice(list(self.shapes))
        shape, widths = self.shapes[source], [(rng.randint(0, 3), rng.randint(0, 3)) for _ in range(3)]
        padded = [f"({size} + {sum(pair)})" for size, pair in zip(shape, widths, strict=False)]
        call, self.shapes[name] = rng.choice(
            [
                (f"tl.pad({source}, {widths[: len(shape)]}, {rng.choice(MODES)!r})", padded),
                (f"{source}.reshape(-1)", [f"({' * '.join(shape)})"]),
                (f"{source}.reshape({spelled(shape[::-1])})", shape[::-1]),
                (f"tl.ops.softmax({source})", shape),
                (f"{source}.cumsum(0)", shape),
                (f"{source}.{rng.choice(['mean', 'var'])}(0, keepdims=True)", ["1", *shape[1:]]),
                (f"tl.ops.topk({source}, 1)[0]", [*shape[:-1], "1"]),
            ]
        )
        self.lines.append(f"{name} = {call}")
        self.latest = name

    def scatter(self, name):
        rng, shape = self.rng, self.shape()[:2]
        made = [(*self.axis(size), size) for size in self.shape()[:2]]
        axes = {axis: size for axis, _, size in made}
        index = [
            rng.choice(
                [
                    *(a for a in axes if axes[a] == size),
                    f"({self.index(axes, 1)} + 0 * {made[0][0]}) % {size}",
                ]
            )
            for size in shape
        ]
        combine, value = rng.choice(["sum", "last", "max", "min", "prod"]), self.value(axes, 1)
        value = f"1 + 0.2 * wave({value})" if combine == "prod" else value
        initial = rng.choice(["0.1", *(other for other, own in self.shapes.items() if own == shape)])
        where = rng.choice(["True", f"{self.read(axes, 0)} > -0.31"])
        self.lines += [definition for _, definition, _ in made]
        arguments = f"{spelled(index)}, {value}, [{', '.join(axes)}], {combine!r}, {initial}, {name!r}"
        self.lines.append(f"{name} = tl.Scatter({spelled(shape)}, {arguments}, where={where})")
        self.shapes[name], self.latest = shape, name

    def recurrence(self, name):
        rng, shape = (
            self.rng,
            [self.rng.choice(["N", "(N + 2)", "4", "(9 * M)"]), *self.shape()[:1]][
                : self.rng.choice([1, 2, 2])
            ],
        )
        axes, sign, count = dict(zip("ti", shape, strict=False)), rng.choice("--+"), rng.choice([1, 1, 2])

        def earlier(member):
            beside = [rng.choice(["i", "i", "i - 1", "i + 1", "0", "i // 2"])] * (len(shape) - 1)
            source = f"S[{member}]" if count > 1 else "S"
            if beside and rng.random() < 0.2:
                k, made = self.axis(shape[1])
                term = f"{source}[t {sign} 1, {k}] * {self.read({k: shape[1], 'i': shape[1]}, 0)}"
                return f"({made}, tl.{rng.choice(['sum', 'sum', 'max'])}({term}, axis={k}))[-1]"
            if sign == "-" and rng.random() < 0.15:
                k, made = self.axis("t")
                return f"({made}, 0.1 * tl.sum({source}[{', '.join([k, *beside])}], axis={k}))[-1]"
            return f"{source}[{', '.join([f't {sign} {rng.choice([1, 1, 2])}', *beside])}]"

        values = []
        for member in range(count):
            leaves = [earlier(rng.randrange(count)) for _ in range(2)]
            leaves += [f"S[0][{', '.join(['t', *['i - 1'] * (len(shape) - 1)])}]"] * member
            values.append(f"squash(0.5 * {leaves[0]} + 0.5 * {self.value(axes, 1, leaves)})")
        start = rng.choice(
            ["0.2", f"lambda *at: tl.extend(X0)[{spelled(['at[-1]'] * len(self.shapes['X0']))}]"]
        )
        names = [name, f"{name}b"][:count]
        function = f"lambda S, {', '.join(axes)}: ({', '.join(values)})"
        options = f"({', '.join([start] * count)}), {repr(name) if count == 1 else names}, 'float64'"
        self.lines.append(f"{', '.join(names)} = tl.Recurrence({spelled(shape)}, {function}, {options})")
        self.shapes |= dict.fromkeys(names, shape)
        self.latest = rng.choice(names)


def spelled(entries):
    return f"({', '.join(entries)},)"


def as_loss(tensor):
    axes = [tl.ReduceAxis(size) for size in tensor.shape]
    weight = wave(sum((0.3 + n / 7) * axis for n, axis in enumerate(axes)) - 0.83)
    return tl.Compute((), lambda: tl.sum(wave(tensor[axes] + 0.3) * weight, axis=axes), "loss", "float64")


def check(seed, schedule=None):
    """Raise at a fault, or return what the program had, its kind of schedule, and how it ended."""
    rng = random.Random(seed)
    drawn = rng.choice(SCHEDULES)
    program, schedule = Program(rng, drawn == "none" or rng.random() < 0.1), schedule or drawn
    helpers = whole_number, as_loss, wave, squash
    names = harness.namespace("host") | {each.__name__: each for each in helpers}
    had = {*program.kinds, *COUNTED.findall("".join(program.lines))}
    try:
        exec("\n".join(program.lines), names)
        return [*had, schedule, _compare(program, names, schedule, rng)]
    except Exception as error:
        error.add_note("\n".join([f"seed {seed}, at {program.sizes}:", *program.lines]))
        raise


def _compare(program, names, schedule, rng):
    data, inputs = np.random.default_rng(rng.getrandbits(32)), [names[each] for each in program.inputs]
    shapes = [eval(spelled(program.shapes[each]), dict(program.sizes)) for each in program.inputs]
    arrays = [data.uniform(-1, 1, shape) for shape in shapes]

    def sizes(outputs):
        tensors = tensors_behind(each.buffer for each in (*outputs, *inputs))
        formulas = [each.source for each in tensors if isinstance(each.source, Formula)]
        parts = [size for each in tensors for size in each.shape]
        parts += [x for each in formulas for x in (each.value, *dict((*each.targets, *each.states)).values())]
        used = {var.name for part in parts for var in part.variables if var.is_size}
        return {name: program.sizes[name] for name in program.dims if name in used}

    outputs, of_loss = names["outputs"], sizes([names["loss"]])
    if schedule == "none":
        found = tl.evaluate(outputs, dict(zip(inputs, arrays, strict=True)), sizes(outputs))
    else:
        # Sizes that are hinted large get the threads, blocks and checkpoints that small ones never would.
        hints = {name: rng.choice([3, 300, 5000]) for name in program.dims if schedule == "hinted"}
        search = f"autoschedule_for(outputs, target, {hints}, {{}}, [])"
        program.lines.append(f"s = {'tl.Schedule(outputs)' if schedule == 'random' else search}")
        exec(program.lines[-1], names)
        if schedule == "random":
            steps = Steps(rng, names, False, [program.sizes])
            steps.run()
            program.lines += steps.lines
        try:
            function = tl.lower(names["s"], inputs)
        except tl.ScheduleError:
            if schedule != "random":
                raise
            return "schedule refused"
        # Most skip LLVM's optimizer, and have a check on each access to scratch.
        kernel = harness._compile(function, harness.Case("", (), watch=rng.choice([None, *["unroll"] * 4])))
        found = kernel(*arrays, sizes={size.name: program.sizes[size.name] for size in function.sizes})
    found = found if isinstance(found, tuple) else [found]
    for n, gradient in enumerate(found):
        direction = data.normal(size=arrays[n].shape)

        def slope(step, n=n, direction=direction):
            moved = ([*arrays[:n], arrays[n] + each * direction, *arrays[n + 1 :]] for each in (step, -step))
            up, down = (tl.evaluate(names["loss"], dict(zip(inputs, x, strict=True)), of_loss) for x in moved)
            return (up - down) / (2 * step)

        ours, tolerance = np.sum(gradient * direction), 1e-5 * (0.1 + np.linalg.norm(gradient))
        # A step may pass over a kink or a jump, which a shorter one is unlikely to.
        if (
            abs(ours - (coarse := slope(STEP))) < tolerance
            or abs(ours - (fine := slope(STEP / 30))) < tolerance
        ):
            continue
        if np.isfinite(ours) and abs(coarse - fine) > abs(ours - fine):
            return "too steep to judge"
        raise AssertionError(f"the slope along a direction of X{n} is {coarse}, not {ours}")
    return "equal" if any(each.any() for each in found) else "zero"


class _TooSlow(BaseException):
    pass


def _give_up(*_):
    raise _TooSlow


def _report(counts, start):
    entries = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
    print(f"after {time.process_time() - start:.0f} s of CPU: {entries}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=["tensors", "loops"], default="tensors")
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=np.inf, help="of CPU, after which no program starts")
    parser.add_argument("--schedule", choices=sorted(set(SCHEDULES)), help="none only evaluates")
    parser.add_argument("--patience", type=int, default=10, help="seconds of CPU, after which it skips one")
    options, counts = parser.parse_args(), collections.Counter(programs=0, faults=0)
    os.environ["TENSORLANG_CACHE"] = "off"
    faulthandler.enable()
    signal.signal(signal.SIGPROF, _give_up)
    start = reported = time.process_time()
    for seed in range(options.seed, options.seed + options.programs):
        if time.process_time() > start + options.seconds:
            break
        if time.process_time() > reported + 15:
            _report(counts, start)
            reported = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, options.patience, 1)  # a finalizer may swallow one
        try:
            counts.update((check if options.kind == "tensors" else fuzz_loops.check)(seed, options.schedule))
        except _TooSlow:
            counts["too slow"] += 1
            print(f"seed {seed} is too slow", flush=True)
        except Exception:
            counts["faults"] += 1
            traceback.print_exc(limit=-12)
        signal.setitimer(signal.ITIMER_PROF, 0)
        counts["programs"] += 1
    _report(counts, start)
    raise SystemExit(bool(counts["faults"]))


if __name__ == "__main__":
    main()
