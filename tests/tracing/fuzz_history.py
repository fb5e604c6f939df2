"""Random functions of sizes and outside state, through a random history of calls and changes.

The plain function and the jitted one each live in a world of their own. After every call they have to agree
in the result, in the dict that they were given, and in the state.
"""

import random
import warnings

import numpy as np

import tensorlang as tl
from tests.tracing.differential import assert_alike, evaluating, leaves_of, outcome

WORLD = """
import math, types
import numpy as np
s, k, w, rng, log = 2.0, 1, np.array([1.0, 2, 3]), np.random.default_rng(0), []
d = {"s": 0.5, "w": w + 1, "list": [1, 2.0]}
module = types.ModuleType("settings")
module.s, module.w = 3.0, w - 2
class Layer:
    s = 1.5
    def __init__(self): self.w = w * 2
    @property
    def twice(self): return self.s * 2
    def __call__(self, y): return y * self.w + self.s
layer = Layer()
def make(c):
    return lambda y, default=w[::-1]: y * c + default
helper = make(4.0)
inner = jit(lambda y: y - s * w)
"""
FLOATS = """
s; d['s']; module.s; layer.s; Layer.s; layer.twice; d['list'][-1]; t; float(w[0]); math.floor(s) * 1.0
"""
ARRAYS = "w; d['w']; module.w; layer.w; p['w']; w[::-1]; np.sort(w); (w * s); w.sum(); np.where(w > 1, w, k)"
# {i} is an int, {f} a float, {w} an array from outside, and {y} an array of n rows.
INTS = """
({i} + {i}); ({i} - {i}); ({i} * {i}); ({i} // 2); ({i} % 3); (-{i}); (n ** 3); (2 ** n); (1 << n);
({i} >> 1); min({i}, {i}); max({i}, 4); abs({i}); ({i} & 6); {{4: 1, 5: 7}}.get({i}, 0); int({i} in {{3, 6}});
len(str({i})); int(type({i}) is int); ({i} if {i} > {i} else {i}); round({i} / 2); ({i}).bit_length();
(n * 2 ** 61 // 2 ** 60)
"""
NUMBERS = """
{i}; {i}; {f}; {f}; (2 ** -n); ({i} / 4); (n ** 0.5); math.sqrt(n); np.sqrt(n); ({f} * {i}); ({f} / n);
(1 - {f}); ({i} > {i}); np.float32(n); ({i} // 1.5)
"""
ROWS = """
({y} * {c}); ({y} + {c}); ({c} - {y}); ({y} * {w}); ({y} + {w}); ({y} - {y}); helper({y}); layer({y});
inner({y}); ({y} if {i} > {i} else -{y}); ({y} if s > 2 else {y} + 1); np.roll({y}, {i} % 5, 0); {y}[::-1];
({y} - {y}.mean(0)); ({y} + {y}[n // 2]); ({y} + {y}[: n // 2].sum(0)); ({y} + {y}[k:].sum());
({y} + np.arange(n)[:, None]); ({y} + {y}[-3:].max(0)); {y}.reshape(3, n).T; ({y} + np.ones(x.shape));
({y} * (x.astype('int8') + n % 100)); ({y} + np.pad({y}, ((n % 3, 0), (0, 0)))[:n]);
({y} if p['w'] is d['w'] else -{y}); ({y} + np.tile(x, (2, 1))[1 : n + 1])
"""
STATEMENTS = """
y = {y}; y = {y}; y = {y}; y = y + 0\ny[n // 2 :] = {f}; y = y * 1.0\nview = y[::2]\nview += {w};
y = y * 1.0\ny[-1] -= {c}; p['w'] = p['w'] - y.min(0); p['n'] = n
"""
EFFECTS = """
y = y + rng.random(3); d['w'] = y[0] / 8; layer.s += 1; log.append(y.sum()); w[0] += 1; d['s'] = n / 2
"""
CHANGES = """
s += 1; s = -s; s = 3; k += 1; k = 0; w[:] = 5; w[1] -= 1; w = w + 1; w = w.astype('float32'); d['s'] *= 3;
d['s'] = s; d['w'] = w; d['w'] = d['w'] * 2; d['w'][0] = 7; d = dict(d); d['list'].append(s); module.s -= 1;
module.w[:] += 1; layer.s = 7.0; Layer.s += 1; layer = Layer(); layer.w[2] = 0; helper = make(s);
helper.__defaults__ = (w * 3,); helper.__closure__[0].cell_contents += 1; p['w'] = d['w'];
p['w'] = p['w'] + 1
"""
# Where an argument is also an array of the state.
REFUSALS = ("compares objects by identity", "shares memory with an argument")


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        statements = [self.expand(STATEMENTS, 3) for _ in range(self.random.randint(1, 3))]
        if self.random.random() < 0.2:
            statements.insert(self.random.randint(0, len(statements)), self.pick(EFFECTS))
        lines = ["n, y = x.shape[0], x", *statements, f"return y, {self.expand(NUMBERS, 2)}"]
        self.source = "def function(x, t, p):\n    " + "\n".join(lines).replace("\n", "\n    ")
        sizes = self.random.sample([1, 2, 3, 4, 5, 6, 7, 64, 70], 4)
        self.history = [(self.change(), self.random.choice(sizes)) for _ in range(9)]

    def pick(self, forms):
        return self.random.choice(forms.split(";")).strip()

    def change(self):
        """Mostly to something that the function mentions."""
        changes = [self.pick(CHANGES) for _ in range(self.random.choice([0, 4]))]
        return max(changes, key=lambda change: change[:3].strip() in self.source, default="")

    def expand(self, forms, depth):
        program = self

        class Parts(dict):
            def __missing__(self, kind):
                if kind in "fw":
                    return program.pick(FLOATS if kind == "f" else ARRAYS)
                if kind != "c" and (depth <= 1 or program.random.random() < 0.3):
                    return program.pick("n; n; x.size; k; 2; 5" if kind == "i" else "x; y")
                return program.expand({"i": INTS, "c": NUMBERS, "y": ROWS}[kind], depth - 1)

        return self.pick(forms).format_map(Parts())

    def run(self, jit):
        world = {"__name__": "world", "jit": jit, "p": {"w": np.zeros(3)}}
        exec(WORLD, world)
        exec(compile(self.source, "program.py", "exec"), world)
        function = jit(world["function"])
        for step, (change, n) in enumerate(self.history):
            exec(change, world)
            x = np.random.default_rng(step).integers(-3, 4, (n, 3)).astype(float)
            results, error = outcome(function, [x, step / 2, world["p"]])
            state = [*world["p"].values(), *world["d"].values(), world["w"], world["layer"].s, world["log"]]
            yield (None, error) if error else (results + leaves_of(state), None)


def check(seed, compiles):
    """How the program ended."""
    program, step = Program(seed), 0
    try:
        with evaluating(not compiles), warnings.catch_warnings(action="ignore"):
            for (expected, theirs), (found, ours) in zip(
                *map(program.run, [lambda f: f, tl.jit]), strict=True
            ):
                if theirs is not None:
                    assert ours is not None, f"NumPy raises {theirs!r}, and tl.jit gives {found}"
                    return "raised"
                is_shared = any(change == "p['w'] = d['w']" for change, _ in program.history[: step + 1])
                if is_shared and any(words in str(ours) for words in REFUSALS):
                    return "refused"
                if ours is not None:
                    raise ours
                assert_alike(found, expected, 1e-5)
                step += 1
    except Exception as error:
        error.add_note(
            f"seed {seed}, after these changes and sizes: {program.history[: step + 1]}\n{program.source}"
        )
        raise
    return "agreed"
