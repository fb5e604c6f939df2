"""Random NumPy programs of copies, views and writes, under `tl.jit` and without it.

They have to agree in each value and type, in which results share memory, and in whether they raise. A program
is called again with other sizes and strides.
"""

import copy
import random
import warnings

import numpy as np

from tests.tracing.differential import LIBRARIES, Refused, agree, function_of

DTYPES = ("float64", "float64", "float32", "int32", "int8", "bool")
LARGEST = 30  # of a float, so that NumPy's conversion to int8 is defined
# What a trace may refuse, though NumPy has an answer.
REFUSALS = (
    "may or may not share memory",
    "strides",
    "only one array of indices",
    "setting .shape of an argument",
    "into an out= of",
    "from the same memory",
    "a subscript that holds an array",
)

# {a} and {b} are variables, {key} a subscript of {a}, {axis} one of its axes, and {c} a number.
VIEWS = """
{a}[{key}]; {a}[{key}]; {a}[{key}]; {a}; {a}.T; np.flip({a}); {a}.reshape(-1); {a}.ravel();
{a}.reshape(-1, 2); np.squeeze({a}); np.expand_dims({a}, {axis}); np.moveaxis({a}, {axis}, 0); {a}.real;
np.diff({a}, 0); np.einsum('ii->i', {a}); np.einsum('...ii->i...', {a}); np.einsum('ij...->j...i', {a});
np.einsum('...', {a}); np.split({a}, [1], {axis})[1]; np.broadcast_to({a}, (2, *np.shape({a})));
{a}.astype({a}.dtype, copy=False)
"""
COPIES = """
copy.copy({a}); copy.deepcopy({a}); {a}.copy(); {a}.copy('F'); np.copy({a}); {a}.flatten(); +{a}; {a} + {b};
{a} * {c}; {a} > {b}; {a}.sum({axis}); {a}.max(); np.where({a}, {b}, {c}); np.zeros_like({a}); {a}[[0, -1]];
{a}[..., [0]]; {a}.astype('int32'); np.roll({a}, 1); np.tile({a}, 1); np.take({a}, 0, {axis}); {a} ** 2;
np.concatenate([{a}, {a}], {axis}); np.stack([{a}, {b}], -1); np.full_like({a}, {b}); np.pad({a}, 0);
np.repeat({a}, 1, {axis}); np.clip({a}, {c}, None); {a}.argmax(); np.cumsum({a}, {axis}); np.round({a})
"""
WRITES = """
{a}[{key}] = {c}; {a}[{key}] = {b}; {a}[{key}] = {b}; {a}[{key}] += {c}; {a}[{key}] -= {b}; {a} += {b};
{a} *= {c}; {a} += 1; {a}[{a} > 0] = {c}; {a}[{b} > 0] = 0; {a}.flat = {b}; {a}.real = {b}; {a}.fill({c});
{a}.shape = -1; {a}.shape = (1, *{a}.shape); np.add({b}, {c}, out={a}); np.sum({b}, 0, out={a});
np.negative({a}, out={a}); np.clip({b}, 0, 2, out={a}); {a}[{key}] = {a}[{key}]
"""


class Program:
    def __init__(self, seed):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        side = self.random.randint(2, 4)
        shape = [self.random.choice([side, side, side, 1, 2]) for _ in range(self.random.randint(0, 3))]
        dtypes = self.random.choices(DTYPES, k=2)
        sides = [side, side + 1, side + 2, self.random.choice([1, 2, 2, 3, 7])]
        self.calls = [self.arguments([new if n == side else n for n in shape], dtypes) for new in sides]
        if self.random.random() < 0.3:
            self.calls[-1][0] = self.calls[-1][0].copy("F")
        self.names, self.lines = ["x", "w", "t", "i"], []
        self.scope = self.run([])
        self.add(self.random.choice(["x.copy()", "x * 1", "copy.copy(x)"]), is_new=True)
        length = self.random.randint(3, 10)
        for _ in range(10 * length):
            forms = self.random.choice([VIEWS, VIEWS, COPIES, WRITES, WRITES, WRITES])
            if not self.add(self.statement(forms), is_new=forms is not WRITES) or len(self.lines) > length:
                break
        # Where no results share memory, a trace with Dims may serve new sizes unchecked.
        results = [f"np.copy({x})" for x in self.names[4:]] if seed % 2 else self.names[4:]
        self.source = "\n".join([*self.lines, ", ".join(results) + ","])

    def arguments(self, shape, dtypes):
        x, w = (
            self.data.integers(-3, 4, size).astype(t)
            for size, t in zip((shape, shape[1:]), dtypes, strict=True)
        )
        return [np.asarray(x), w[()], self.random.choice([2.0, -1.5]), np.int64(self.random.randint(-1, 1))]

    def statement(self, forms):
        a = self.names[max(-len(self.names), -1 - int(self.random.expovariate(0.4)))]
        if forms is WRITES and not isinstance(self.scope[a], np.ndarray):
            forms = "{a} += {b}; {a} *= {c}; {a}[{key}] = {c}"
        rank = np.ndim(self.scope[a])
        entries = ["0", "-1", "1:", ":-1", "::2", "::-1", ":", ":", "None", "...", "np.array(0)", "i"]
        return (
            self.random.choice(forms.split(";"))
            .strip()
            .format(
                a=a,
                b=self.random.choice(self.names),
                c=self.random.choice(["2", "-1", "1", "2.5", "t", "True", "np.int8(3)", "300"]),
                key=", ".join(self.random.choices(entries, k=self.random.randint(0, rank + 1))) or "()",
                axis=self.random.randrange(-rank, rank) if rank else 0,
            )
        )

    def run(self, lines):
        scope = LIBRARIES | dict(zip("xwti", copy.deepcopy(self.calls[0]), strict=True))
        for name in "xw":
            if isinstance(scope[name], np.ndarray):
                scope[name].flags.writeable = False
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            exec("\n".join(lines), scope)
        return scope

    def add(self, statement, is_new):
        """Keep it if NumPy takes it. Now and then keep one that it refuses, and return False to end."""
        name = f"v{len(self.names) - 4}"
        line = f"{name} = {statement}" if is_new else statement
        try:
            scope = self.run([*self.lines, line])
        except Exception:
            if self.random.random() > 0.03:
                return True
            self.lines.append(line)
            return False
        arrays = [np.asarray(scope[each]) for each in self.names + [name] * is_new]
        if all(x.size < 300 and (x.dtype.kind != "f" or (abs(x) <= LARGEST).all()) for x in arrays):
            self.scope = scope
            self.lines.append(line)
            self.names += [name] * is_new
        return True


def check(seed, compiles):
    """How the program ended."""
    program = Program(seed)
    function = function_of(program.source, "xwti")
    may_copy = any(word in program.source for word in ("reshape", "ravel"))
    try:
        return "raised" if agree(function, *program.calls, compiles=compiles, may_copy=may_copy) else "agreed"
    except Exception as error:
        allowed = [*REFUSALS, *["is read-only"] * (".real =" in program.source)]  # NumPy may skip that write
        if isinstance(error, Refused) and any(words in str(error) for words in allowed):
            return "refused"
        error.add_note(f"seed {seed}, first called with x, w, t, i = {program.calls[0]}:\n{program.source}")
        raise
