"""A new process finds a trace in the cache, and never one that an edit has outdated.

Running a module's source again makes every object anew, as a new process does.
"""

import linecache
import re
import sys
import textwrap
import types

import numpy as np
import pytest

import tensorlang as tl
from tests.runtime.test_process import run_python
from tests.tracing.differential import assert_alike, leaves_of

HEAD = "import collections, dataclasses, enum, functools, math, types, numpy as np, tensorlang as tl\n"
# «before¦after» is an edit. `f` is called on `arguments`, or else on one array.
STORED = {
    "constant": "def f(x): return x * «2¦3»",
    "sign of zero": "K = «0.0¦-0.0»\ndef f(x): return np.copysign(x, K)",
    "operator": "def f(x): return x «+¦-» 2",
    "loop": "def f(x):\n for i in range(1, 3):\n  if x[i] «>¦<» 2: x[i] += x[i - 1]\n return x[1:]",
    "helper": "def g(x): return x + «1¦2»\ndef h(x): return g(x)\ndef f(x): return h(x)",
    "jitted helper": "@tl.jit\ndef g(x): return x + «1¦2»\ndef f(x): return g(x)",
    "global": "K = «2¦3»\ndef f(x): return x * K",
    "type of a global": "K = «2¦2.0»\ndef f(x): return x.astype(int) * K",
    "closure": "def make(k):\n return lambda x: x * k\nf = make(«2¦3»)",
    "helper's closure": "def make(k):\n return lambda x: x * k\ng = make(«2¦3»)\ndef f(x): return g(x)",
    "default": "K = «2¦3»\ndef f(x, k=K): return x * k",
    "keyword default": "K = «2¦3»\ndef g(x, *, k=K): return x * k\ndef f(x): return g(x)",
    "library function": "g = np.«sin¦cos»\ndef f(x): return g(x)",
    "method of a ufunc": "g = np.«add¦multiply».reduce\ndef f(x): return x * g(x)",
    "shadowed builtin": "«pass¦abs = np.square»\ndef f(x): return abs(x)",
    "dtype": "T = np.dtype('«f4¦f8»')\ndef f(x): return x.astype(T)",
    "item": "P = {'a': [1, {'b': «2¦3»}]}\ndef f(x): return x * P['a'][1]['b']",
    "order of keys": "P = dict(«a=1, b=2¦b=2, a=1»)\ndef f(x): return x * next(iter(P.values()))",
    "table": "T = [*range(40), «1¦2»]\ndef f(x): return x * sum(T)",
    "array's shape": "W = np.ones(«3¦(2, 3)»)\ndef f(x): return x * W",
    "array that Python reads": "W = np.array([«2¦3», 1])\ndef f(x): return x * W.tolist()[0]",
    "two names": "A = np.ones(3)\nB = «A¦A + 1»\ndef f(x): return x * A + B",
    "partial": "def g(k, x): return x * k\nf = functools.partial(g, «2¦3»)",
    "module": "m = types.ModuleType('m')\nm.k = «2¦3»\ndef f(x): return x * m.k",
    "import inside": "def f(x):\n import math\n return x * math.«pi¦e»",
    "function's attribute": "def g(): pass\ng.k = «2¦3»\ndef f(x): return x * g.k",
    "function's name": "def g(): pass\ng.__name__ = '«a¦bc»'\ndef f(x): return x * len(g.__name__)",
    "inherited": "class A: k = «2¦3»\nclass B(A): pass\nb = B()\ndef f(x): return x * b.k",
    "overridden": "class A: k = 2\nclass B(A): «j¦k» = 3\nb = B()\ndef f(x): return x * b.k",
    "property": "class A:\n k = property(lambda self: «2¦3»)\na = A()\ndef f(x): return x * a.k",
    "slot": "class A: __slots__ = 'k'\na = A()\na.k = «2¦3»\ndef f(x): return x * a.k",
    "new hook": "class A:\n def «other¦__bool__»(self): return False\na = A()\ndef f(x): return x * bool(a)",
    "subclass of float": "class F(float): pass\nK = F(«2¦3»)\ndef f(x): return x * float(K)",
    "fields": "p = collections.namedtuple('P', '«a b¦b a»')(2, 3)\ndef f(x): return x * p.a",
    "result's class": "P = collections.namedtuple('P', 'a b')\ndef f(x): return P(x + «1¦2», 'a')",
    "step in NumPy": "def f(x): return np.sort(x * «2¦-2») + 1",
    "size from data": "def f(x): return x[x > «1¦2»]",
    "static argument": "def f(x, k): return x * k\narguments = np.ones(3), «2¦3»",
    "method": """
        @dataclasses.dataclass
        class A:
            w: np.ndarray
            def g(self, x): return x * self.w + «1¦2»
        def f(a, x): return a.g(x)
        arguments = A(np.ones(3)), np.ones(3)
        """,
    "own attribute": """
        class A: k = 2
        a = A()
        «pass¦a.k = 3»
        def f(a, x): return x * a.k
        arguments = a, np.ones(3)
        """,
    "function as an argument": "def f(g, x): return g(x)\narguments = lambda x: x + «1¦2», np.ones(3)",
}
# No read set vouches for these in another process.
TRACED = {
    "docstring": "def g(): pass\ng.__doc__ = '«a¦bc»'\ndef f(x): return x * len(g.__doc__)",
    "reflection": "def g(): pass\ng.__doc__ = '«a¦bc»'\ndef f(x): return x * len(getattr(g, '__doc__'))",
    "partial's attribute": "g = functools.partial(int)\ng.k = «2¦3»\ndef f(x): return x * g.k",
    "jitted's attribute": "g = tl.jit(abs)\ng.k = «2¦3»\ndef f(x): return x * g.k",
    "unnamed hook": "class A: __neg__ = lambda self: «2¦3»\na = A()\ndef f(x): return x * -a",
    "swapped hook": """
        def g(self): return 2
        def h(self): return 3
        class A: __neg__ = «g¦h»
        a = A()
        def f(x): return x * -a + g(0) + h(0)
        """,
    "ufunc of Python": "g = np.frompyfunc(lambda k: k + «1¦2», 1, 1)\ndef f(x): return x * g(1)",
    "length of a deque": "d = collections.deque(maxlen=«2¦3»)\ndef f(x): return x * d.maxlen",
    "identity": "A = [1]\nB = «A¦[1]»\ndef f(x): return x * (A is B)",
}


@pytest.fixture
def run(tmp_path, monkeypatch, counts):
    path = tmp_path / "program.py"

    def fresh(source):
        monkeypatch.setitem(sys.modules, "program", module := types.ModuleType("program"))
        module.arguments = (np.array([1.0, 2.0, 3.0]),)
        exec(compile(source, str(path), "exec"), vars(module))
        return module

    def run(template, side):
        """The result is checked. Returns how often the function was traced."""
        source = HEAD + re.sub("«(.*?)¦(.*?)»", lambda edit: edit[side], textwrap.dedent(template))
        path.write_text(source, encoding="utf-8")
        linecache.checkcache(str(path))
        plain = fresh(source)
        expected = plain.f(*plain.arguments)
        before, module = counts["runs"], fresh(source)
        found = tl.jit(module.f)(*module.arguments)
        assert type(found).__name__ == type(expected).__name__
        assert_alike(leaves_of(found), leaves_of(expected))
        np.testing.assert_array_equal(np.signbit(found[0]), np.signbit(expected[0]))
        np.testing.assert_array_equal(module.arguments[-1], plain.arguments[-1])
        return counts["runs"] - before

    return run


@pytest.mark.parametrize("template", STORED.values(), ids=STORED)
def test_a_stored_trace_serves_until_an_edit(run, template):
    assert [bool(run(template, side)) for side in (1, 1, 2)] == [True, False, True]


@pytest.mark.parametrize("template", TRACED.values(), ids=TRACED)
def test_what_leaves_a_doubt_is_traced(run, template):
    assert all(run(template, side) for side in (1, 1, 2))


def test_an_array_from_outside_is_read_and_not_stored(run):
    template = "W = np.full(3, «2.0¦3.0»)\ndef f(x): return x * W"
    assert run(template, 1) and not run(template, 2)


def test_a_constant_is_known_by_its_data_and_not_stored(counts):
    def scaled(weight):
        weights = tl.Constant(np.full(1 << 16, weight))
        return tl.jit(lambda x: x * weights)(np.ones(1))[-1], counts["runs"]

    assert [scaled(2.0), scaled(2.0), scaled(3.0)] == [(2, 1), (2, 1), (3, 2)]


def test_the_cache_can_be_off(run, monkeypatch):
    run(STORED["global"], 1)
    monkeypatch.setenv("TENSORLANG_CACHE", "off")
    assert run(STORED["global"], 1)


def test_a_stored_trace_is_guarded_and_raises_as_any(counts):
    state = {"k": 2}

    def f(x, i):
        if x[0] < 0:
            raise ValueError("negative")
        return x[i] * state["k"]

    x, i = np.arange(3.0), np.array([2])
    tl.jit(f)(x, i)
    again, before = tl.jit(f), counts["runs"]
    assert again(x, i) == 4
    with pytest.raises(ValueError, match="negative"):
        again(x - 1, i)
    with pytest.raises(tl.BoundsError, match="return x"):
        again(x, i + 1)
    assert again(np.arange(6.0)[::2], i) == 8
    assert counts["runs"] == before
    state["k"] = 5
    assert again(x, i) == 10


class Diverged(ArithmeticError):
    def __init__(self, step, why):
        self.args, self.step = (f"{why} in step {step}",), step


def test_an_exception_of_the_users_is_raised_as_it_was_made(counts):
    def f(x):
        if x[0] < 0:
            raise Diverged(3, "negative")
        return x + 1

    for _ in range(2):
        with pytest.raises(Diverged, match="negative in step 3") as raised:
            tl.jit(f)(-np.ones(2))
        assert raised.value.step == 3
    assert counts["runs"] == 1


def test_in_real_processes(tmp_path):
    (tmp_path / "main.py").write_text("""
import sys, numpy as np, tensorlang as tl, helper

@tl.jit
def f(x):
    for _ in range(100):
        x += helper.rate(x)

f(x := np.zeros(2))
print(x[0], "tensorlang.ops" in sys.modules)  # which any trace needs
""")
    said = []
    for rate in (1, 1, 2):
        (tmp_path / "helper.py").write_text(f"def rate(x): return {rate}")
        start = (
            f"import sys; sys.dont_write_bytecode = True; sys.path.insert(0, {str(tmp_path)!r}); import main"
        )
        said.append(run_python(start).strip())
    assert said == ["100.0 True", "100.0 False", "200.0 True"]
