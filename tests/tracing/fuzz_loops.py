"""Random programs of loops, branches and writes through views that overlap. Each is compiled.

The numbers are small and whole, so every order of a sum gives the same bits. One compile serves three calls,
whose data take other branches. A failure shrinks, by dropping statements.
"""

import contextlib
import linecache
import random
import re
import warnings
from unittest import mock

import numpy as np

import tensorlang as tl

LARGEST = 1e9
# What a trace may refuse, though NumPy has an answer.
REFUSALS = ("may or may not", "under another name", "has one type and shape")
START = {"s": "0.0", "r": "t", "c": "0", "u": "a.copy()", "w": "np.zeros(n)", "v": "b[::-1]"}
HELPER = """
def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1
"""
# Slices that are as long as each other. {i} is between 0 and n - 1.
WINDOWS = [
    [":", "::-1"],
    ["1:", ":-1", ":0:-1"],
    ["2:", "1:-1", ":-2"],
    [":-1:2", "1::2"],
    [":{i}", "1:{i} + 1", "n - {i}:"],
    ["{i}:", ":n - {i}"],
    ["{i} + 1:", "{i}:-1"],
]


class Writer:
    """A statement is a line, or a list of a header and its statements."""

    def __init__(self, chance):
        self.chance, self.counters, self.items, self.loops = chance, [], [], 0
        self.arrays = chance.sample(["a", "a", "b", "u", "w", "v"], chance.randint(1, 3))

    def pick(self, *choices):
        choice = self.chance.choice(choices)
        return choice() if callable(choice) else choice

    def counter(self):
        return self.pick(*self.counters, *self.counters[-1:] * 2) if self.counters else self.pick("p", "k[0]")

    def index(self):
        i, j = self.counter(), self.counter()
        near = [f"{i} - 1", f"{i} - 2", f"({i} + 1) % n", f"min({i} + 1, n - 1)", f"n - 1 - {i}", f"-{i}"]
        far = [f"k[{i}]", f"{i} // 2", f"{i} - {j}", f"{i} + 1", "0", "-1", "c % n", "p"]
        return self.pick(i, i, self.pick(*near), self.pick(*near, *far))

    def element(self):
        if self.chance.random() < 0.25:
            return self.pick("m[{}, {}]", "m[{}, {}]", "m[{}][{}]", "m.T[{}, {}]").format(
                self.index(), self.index()
            )
        return f"{self.pick(*self.arrays)}[{self.index()}]"

    def number(self, depth=1):
        if not depth or self.chance.random() < 0.35:
            return self.pick(
                *[self.element] * 5, "s", "r", "t", "c", "2", "-1.0", self.counter, *self.items * 3
            )
        x, y = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            *(f"({x} + {y})", f"({x} + {y})", f"({x} - {y})", f"({x} * {y} % 5)", f"2 * {x}", f"abs({x})"),
            *(f"min({x}, {y})", f"max({x}, {y})", lambda: f"({x} if {self.test(0)} else {y})"),
            lambda: f"{self.vector(self.windows(), 1)}.sum()",
        )

    def test(self, depth=1):
        if depth and self.chance.random() < 0.15:
            return self.pick("{} and {}", "{} or {}", "not ({} and {})").format(self.test(0), self.test(0))
        return self.pick(
            *[lambda: f"{self.element()} {self.pick('>', '<=', '==', '!=')} {self.number(0)}"] * 3,
            lambda: f"{self.pick('s', 'r', 'c', self.element)} > {self.chance.randint(-1, 3)}",
            lambda: f"{self.counter()} {self.pick('% 2', '> 1', '!= p', '< ' + self.counter())}",
        )

    def windows(self):
        i = self.counter()
        return [each.format(i=i) for each in self.chance.choice(WINDOWS)]

    def view(self, windows):
        whole = self.pick(*self.arrays * 3, lambda: f"m[{self.index()}]", lambda: f"m[:, {self.index()}]")
        return f"{whole}[{self.pick(*windows)}]"

    def vector(self, windows, depth=1):
        if not depth or self.chance.random() < 0.4:
            return self.view(windows)
        x, y = self.vector(windows, depth - 1), self.vector(windows, depth - 1)
        return self.pick(
            *(f"({x} + {y})", f"({x} - {y})", f"np.maximum({x}, {y})", f"np.where({x} > 0, {y}, 1.0)"),
            *(lambda: f"({x} + {self.number(0)})", f"({x} * {y} % 5)", f"{x}.copy()", f"np.cumsum({x})"),
            lambda: f"{self.pick(*self.arrays)}[k[{self.pick(*windows)}]]",
        )

    def write(self):
        sign, windows = self.pick("=", "=", "+=", "+=", "-="), self.windows()
        x, y, rows = self.element(), self.element(), self.windows()
        array, other = self.pick(*self.arrays), self.pick(*self.arrays)

        def block():
            return f"{self.pick('m', 'm', 'm.T')}[{self.pick(*rows)}, {self.pick(*windows)}]"

        return self.pick(
            *[lambda: f"{x} {sign} {self.number()}"] * 8,
            *[lambda: f"{self.view(windows)} {sign} {self.vector(windows)}"] * 5,
            *[lambda: f"{self.pick('s', 'r')} {sign} {self.number()}"] * 3,
            lambda: f"{self.view(windows)} {sign} {self.number(1)}",
            lambda: f"{block()} {sign} {self.pick(block, block, lambda: self.vector(windows, 1))}",
            lambda: self.pick(f"s = max(s, {x})", f"r = min({x}, r)", f"s, r = r + {x}, s"),
            lambda: self.pick(
                "c += 1", f"c = {self.counter()}", f"c += int({x} > 0)", f"c = first_above({array}, s)"
            ),
            lambda: self.pick(f"{x}, {y} = {y}, {x}", f"k[{self.index()}] = {self.counter()}"),
            lambda: self.pick(
                f"{array}[{other} > 0] {sign} {self.number(0)}",
                f"{array}[k] {sign} {other}",
                f"np.add.at({array}, k, {other})",
                f"np.add({other}[1:], 1, out={array}[:-1])",
                f"s += {array}[{other} > 0].sum()",
            ),
            lambda: self.pick(
                "u, w = w, u", f"u = u + {other}", f"w = {array}.copy()", "w = m @ u % 5", "u = w"
            ),
            lambda: self.pick(f"v = {array}", f"v = m[{self.index()}]", f"v = {array}[::-1]"),
        )

    def loop(self, depth):
        i, x, outer = f"i{self.loops}", f"x{self.loops}", self.counter()
        self.loops += 1
        array, other = self.pick(*self.arrays), self.pick(*self.arrays)
        ranges = ["n", "n", "1, n", "n - 1", "1, n - 1", "n - 1, -1, -1", "0, n, 2", outer, f"{outer} + 1, n"]
        header = self.pick(
            *[f"for {i} in range({self.pick(*ranges, f'k[{outer}]', f'{outer}, 0, -2', '3')}):"] * 7,
            f"for {i}, {x} in {self.pick(f'enumerate({array})', f'zip(k, {other}[::-1])')}:",
            f"for {i} in {self.pick('k', 'reversed(range(n))', f'k[:{outer}]')}:",
            f"while {i} < n - 1 and ({self.test(0)}):",
        )
        self.counters.append(i)
        self.items += [x] * (x in header)
        body = self.block(
            depth - 1, self.pick(1, 1, 2, 2, 3) if len(self.counters) == 1 else self.pick(1, 1, 2)
        )
        self.counters.pop()
        self.items = [each for each in self.items if each != x]
        return [f"{i} = 0", [header, f"{i} += 1", *body]] if header.startswith("while") else [[header, *body]]

    def branch(self, depth):
        jumps = ["break", "continue", "break"] * bool(self.counters) + ["return RESULTS"]
        if self.chance.random() < 0.3:
            return [[f"if {self.test()}:", *self.block(0, self.chance.randint(0, 1)), self.pick(*jumps)]]
        arms = [[f"if {self.test()}:", *self.block(depth - 1, 1)], ["else:", *self.block(depth - 1, 1)]]
        return arms[: self.chance.randint(1, 2)]

    def block(self, depth, count):
        statements = []
        for _ in range(count):
            draw = self.chance.random() if depth > 0 else 1
            statements += (
                self.loop(depth) if draw < 0.25 else self.branch(depth) if draw < 0.4 else [self.write()]
            )
        return statements

    def program(self):
        before, after = (self.chance.random() < 0.15 for _ in range(2))
        return [*self.block(1, before), *self.loop(self.pick(2, 2, 2, 2, 3)), *self.block(1, after)]


def lines_of(statements, indent="    "):
    for each in statements:
        if isinstance(each, str):
            yield indent + each
        else:
            yield indent + each[0]
            yield from lines_of(each[1:] or ["pass"], indent + "    ")


def source_of(statements):
    body = "\n".join(lines_of(statements))
    words = set("".join(x if x.isalnum() else " " for x in body).split())
    own = [name for name in START if name in words]
    results = f"[{', '.join(f'{x}.copy()' if x in 'uvw' else x for x in own)}]"
    start = "".join(f"    {name} = {START[name]}\n" for name in own)
    text = f"def function(a, b, m, k, t, p):\n    n = len(a)\n{start}{body}\n    return RESULTS\n"
    return text.replace("RESULTS", results) + HELPER * ("above" in words)


def function_of(source):
    linecache.cache["program.py"] = len(source), None, source.splitlines(keepends=True), "program.py"
    exec(compile(source, "program.py", "exec"), scope := {"np": np})
    return scope["function"]


def arguments(seed, call):
    """Some are strided, and some share memory."""
    chance, data = random.Random(seed), np.random.default_rng([seed, call])
    n, layout = chance.choice([3, 4, 5, 6, 7, 9, 17, 20, 35]), chance.random()
    row, m = data.integers(-3, 4, 2 * n + 1).astype(float), data.integers(-3, 4, (n, n)).astype(float)
    a, b = (row[:n], row[n + 1 :]) if layout < 0.9 else (row[:-1:2], row[1::2])
    b = b if layout < 0.98 else chance.choice([a, row[1 : n + 1], m[1]])
    m = m.T if 0.85 < layout < 0.92 else m
    return [a, b, m, data.integers(0, n, n), float(data.integers(-2, 3)), np.int64(data.integers(0, n))]


def outcome(function, seed, call):
    """The results and then the arguments, or else the error."""
    given = arguments(seed, call)
    try:
        with np.errstate(over="raise"), warnings.catch_warnings(action="ignore"):
            return [*function(*given), *given[:4]]
    except Exception as error:
        return error


def is_tame(expected):
    return isinstance(expected, list) and all((np.abs(each) < LARGEST).all() for each in expected)


def compare(source, seed):
    # NumPy's own `=` may read what it has written, if two vectors cross, as a row and a column do.
    function = function_of(re.sub(r"(\] = .*\])$", r"\1.copy()", source, flags=re.MULTILINE))
    jitted, built = tl.jit(function_of(source)), mock.Mock(wraps=tl.Kernel.__init__)
    for call in range(3):
        expected = outcome(function, seed, call)
        if not is_tame(expected) and not isinstance(expected, IndexError):
            continue
        with mock.patch.object(tl.Kernel, "__init__", lambda *given: built(*given)):
            found = outcome(jitted, seed, call)
        if isinstance(found, tl.DefinitionError) and any(words in str(found) for words in REFUSALS):
            return "refused"
        if isinstance(expected, IndexError):  # a read whose value nothing uses is not checked
            assert isinstance(found, IndexError | list), f"NumPy raises {expected!r}, and tl.jit {found!r}"
            continue
        if isinstance(found, Exception):
            raise found
        for n, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            assert np.array_equal(ours, theirs), f"in call {call}, value {n} is {ours}, and NumPy's {theirs}"
    return "agreed" if built.called else "needed no kernel"


def smaller(statements):
    for n, each in enumerate(statements):
        inner = [] if isinstance(each, str) else [each[1:], *([[each[0], *x]] for x in smaller(each[1:]))]
        for replacement in [[], *inner] if not str(each).endswith(" += 1") or each == "c += 1" else []:
            yield [*statements[:n], *replacement, *statements[n + 1 :]]


def shrunk(statements, seed, kind):
    for candidate in smaller(statements):
        with contextlib.suppress(SyntaxError):
            if is_tame(outcome(function_of(source := source_of(candidate)), seed, 0)):
                try:
                    compare(source, seed)
                except kind:
                    return shrunk(candidate, seed, kind)
                except Exception:
                    continue
    return statements


def check(seed, compiles=True):
    """How the program ended."""
    chance = random.Random(seed)
    while not is_tame(outcome(function_of(source_of(statements := Writer(chance).program())), seed, 0)):
        pass
    try:
        return compare(source_of(statements), seed)
    except Exception as error:
        source = source_of(shrunk(statements, seed, type(error)))
        error.add_note(f"seed {seed}, with n = {len(arguments(seed, 0)[0])}:\n{source}")
        raise
