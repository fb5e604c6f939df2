"""Low-level functions written by hand."""

import mmap

import numpy as np
import pytest

from tensorlang.codegen.nest import write_nest
from tensorlang.compiler.compile import load_function
from tensorlang.errors import ArgumentError
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Buffer, Int, Load, Ramp, Var
from tensorlang.ir.stmt import Block, For, Function, LoopKind, Store
from tensorlang.ir.types import FLOAT32
from tensorlang.runtime.host import require_runnable, resolve_target
from tests.platforms import between_fences

N = Var.size("N")


def as_expr(value):
    return Int(value) if isinstance(value, int) else value


def buffer(name, dtype=FLOAT32, *shape):
    return Buffer(name, dtype, tuple(map(as_expr, shape or (N,))))


def dense(base, lanes):
    return as_expr(base) if lanes == 1 else Ramp(as_expr(base), Int(1), tuple(range(lanes)))


def load(source, index, mask=TRUE):
    return Load(source, (as_expr(index),), mask)


def store(destination, index, value, mask=TRUE, streaming=False):
    return Store(destination, (as_expr(index),), value, mask, TRUE if streaming else FALSE)


def block(*statements):
    return Block(statements)


def loop(extent, body, kind=LoopKind.SERIAL, start=0):
    i = Var.fresh("i")
    return For(i, as_expr(start), as_expr(extent), kind, body(i))


def parallel(extent, body, start=0):
    return loop(extent, body, LoopKind.PARALLEL, start)


def function(inputs, outputs, body, name="f", constants=(), sizes=None, **fields):
    if sizes is None:
        sizes = {var for argument in (*inputs, *outputs) for size in argument.shape for var in size.variables}
    ordered = tuple(sorted(sizes, key=lambda var: var.name))
    fields |= {"inputs_listed": True, "last_pass": "memory"}
    return Function(name, tuple(inputs), tuple(outputs), tuple(constants), ordered, body, **fields)


def elementwise(formula, dtypes, lanes=1, kind=LoopKind.SERIAL, streaming=False, tail=True, **fields):
    """An output for each value that `formula` gives, over whole vectors and then a masked tail."""
    inputs = [buffer("ABCD"[n], dtype) for n, dtype in enumerate(dtypes)]

    def values(index, mask):
        results = formula(*[load(source, index, mask) for source in inputs])
        return results if isinstance(results, list) else [results]

    outputs = [buffer(f"Y{n}", value.dtype) for n, value in enumerate(values(Int(0), TRUE))]

    def stores(index, mask):
        pairs = zip(outputs, values(index, mask), strict=True)
        return block(*[store(output, index, value, mask, streaming) for output, value in pairs])

    whole = make.floordiv(N, lanes)
    steady = loop(whole, lambda i: stores(dense(make.mul(i, lanes), lanes), TRUE), kind)
    rest = dense(make.mul(whole, lanes), lanes)
    body = block(steady, stores(rest, make.lt(rest, N))) if tail else steady
    return function(inputs, outputs, body, **fields)


def whole_vectors(formula, dtypes, lanes):
    return elementwise(formula, dtypes, lanes, tail=False)


def fenced(array, side):
    """A copy whose "start" or "end" touches a page that allows no access."""
    page = mmap.PAGESIZE
    inner = -(-max(array.nbytes, 1) // page) * page
    memory = between_fences(inner)
    copy = np.ndarray(array.shape, array.dtype, memory, page + (inner - array.nbytes) * (side == "end"))
    copy[...] = array
    return copy


def kernel(lowered, target=None):
    resolved = resolve_target(target)
    try:
        require_runnable(resolved)
    except ArgumentError as error:
        pytest.skip(str(error))
    return load_function(lowered, resolved)


def llvm_ir(lowered, target):
    """Of the whole body as one nest, for any target."""
    parameters = (*lowered.inputs, *lowered.outputs, *lowered.constants, *lowered.prepared, *lowered.sizes)
    return write_nest("nest", parameters, lowered.body, (), target).llvm_ir
