"""Run source under NumPy and under `tl.jit`, and compare all that a caller can see."""

import collections
import contextlib
import copy
import itertools
import numbers
import warnings
from unittest import mock

import numpy as np

import tensorlang as tl
from tensorlang.executor.model import Model
from tensorlang.graph.control import runs_in_order
from tensorlang.ir.expr import Var
from tensorlang.reference.sizes import size_at
from tests.graph.fuzz import Interpreter

LIBRARIES = {"np": np, "tl": tl, "copy": copy, "numbers": numbers, "abc": collections.abc}


class Refused(Exception):
    """NumPy has an answer, and tl.jit raises an error that names the line."""


class Evaluated:
    """Stands in for a built graph, since evaluating is many times quicker than compiling."""

    def __init__(self, graph, *_, **__):
        self.graph = graph

    def __call__(self, *leaves):
        arrays = list(map(np.asarray, leaves))
        sizes = {
            size: actual
            for node, array in zip(self.graph.inputs, arrays, strict=True)
            for size, actual in zip(node.type.sizes, array.shape, strict=True)
            if isinstance(size, Var)
        }
        assert all(size_at(ok, sizes) for ok, _ in self.graph.requirements)
        outputs = Interpreter({size.name: n for size, n in sizes.items()})(self.graph, *arrays)
        outputs = tuple(map(np.array, outputs))
        return outputs[0] if len(outputs) == 1 else outputs


def function_of(source, names, **scope):
    """The last of the statements is the result."""
    *statements, result = source.replace("; ", "\n").splitlines()
    text = "\n    ".join([f"def function({', '.join(names)}):", *statements, f"return {result}"])
    scope = LIBRARIES | scope
    exec(compile(text, "program.py", "exec"), scope)
    return scope["function"]


def outcome(function, arguments):
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return leaves_of(function(*arguments)), None
    except Exception as error:
        return None, error


def leaves_of(result):
    return [x for item in result for x in leaves_of(item)] if isinstance(result, tuple | list) else [result]


def _sharing(arrays):
    numbered = [(n, x) for n, x in enumerate(arrays) if isinstance(x, np.ndarray)]
    return {(m, n) for (m, a), (n, b) in itertools.combinations(numbered, 2) if np.shares_memory(a, b)}


def assert_alike(found, expected, least_tolerance=1e-9):
    for n, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert type(a) is type(b), f"result {n} is {a!r}, and NumPy's {b!r}"
        if not isinstance(a, np.ndarray | np.generic | float):
            assert a == b, f"result {n} is {a!r}, and NumPy's {b!r}"
        elif np.asarray(a).dtype.kind in "fc":
            tolerance = max(8 * np.finfo(np.asarray(b).dtype).eps, least_tolerance)
            np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=f"result {n}", strict=True)
        else:
            np.testing.assert_array_equal(a, b, f"result {n}", strict=True)


def evaluating(is_on):
    def built(graph, *options):
        return (Model if runs_in_order(graph) else Evaluated)(graph, *options)

    return mock.patch("tensorlang.tracing.variant.Model", built) if is_on else contextlib.nullcontext()


def agree(function, *calls, compiles=False, may_copy=False):
    """Each call is a list of arguments. Returns whether NumPy raised in the last.

    With `may_copy`, results need not share memory wherever NumPy's do.
    """
    jitted = tl.jit(function)
    with evaluating(not compiles):
        return [_agree(function, jitted, arguments, may_copy) for arguments in calls][-1]


def _observed(function, arguments):
    """Its results and then its array arguments, which of them share memory, and its error.

    The arguments are left as they were.
    """
    arrays = [x.view() for x in leaves_of(arguments) if isinstance(x, np.ndarray) and x.flags.writeable]
    before = [x.copy() for x in arrays]
    results, error = outcome(function, arguments)
    seen = [x.copy() if isinstance(x, np.ndarray) else x for x in (*(results or ()), *arrays)]
    for array, old in zip(arrays, before, strict=True):
        array[...] = old
    return seen, _sharing([*(results or ()), *arguments]), error


def _agree(function, jitted, arguments, may_copy):
    (found, our_sharing, ours), (expected, their_sharing, theirs) = (
        _observed(each, arguments) for each in (jitted, function)
    )
    names_the_line = isinstance(ours, tl.TensorlangError) and "At program.py, line" in str(ours)
    if theirs is not None:
        assert ours is not None, f"NumPy raises {theirs!r}, and tl.jit gives {found}"
        assert names_the_line or type(ours) is type(theirs), f"NumPy raises {theirs!r}, and tl.jit {ours!r}"
        return True
    if ours is not None:
        raise Refused(ours) if names_the_line else ours
    assert_alike(found, expected)
    shared = our_sharing, their_sharing
    is_right = shared[0] <= shared[1] if may_copy else shared[0] == shared[1]
    assert is_right, f"these share memory: {shared[0]}, and in NumPy: {shared[1]}"
    return False
