"""What it costs to normalize an affine index with `Linear`, and with sympy.

python -m benchmarks.index_algebra
"""

from __future__ import annotations

import functools
import importlib
import operator
import random
import time
from typing import Any

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Expr, Int, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import walk

COUNT = 2000
OPERATIONS = {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul}


def tiled_index(rng: random.Random, variables: list[Var]) -> Expr:
    """A position in nested tiles, less the origin of a region: `(64 * a + 8 * b + c + 3) - (64 * a - 1)`."""
    terms = [make.mul(rng.randrange(2, 100), var) for var in rng.sample(variables, 3)]
    position = functools.reduce(make.add, terms, Int(rng.randrange(1, 9)))
    return make.sub(position, make.sub(terms[0], rng.randrange(1, 9)))


def through_sympy(index: Expr, symbols: dict[Var, Any], variables: dict[Any, Var]) -> Linear:
    values: dict[object, Any] = {}
    for node in walk(index):
        if isinstance(node, Binary):
            values[node] = OPERATIONS[node.op](values[node.a], values[node.b])
        else:
            values[node] = symbols[node] if isinstance(node, Var) else node.fields[0]
    terms = values[index].as_coefficients_dict()
    constant = int(terms.pop(1, 0))
    return Linear({variables[symbol]: int(c) for symbol, c in terms.items()}, constant)


def main() -> None:
    rng, variables = random.Random(0), [Var.fresh(name) for name in "abcdefgh"]
    indices = [tiled_index(rng, variables) for _ in range(COUNT)]
    started = time.process_time()
    ours = [Linear.of(index) for index in indices]
    normalized = time.process_time()
    sympy = importlib.import_module("sympy")
    imported = time.process_time()
    symbols = {var: sympy.Symbol(var.name, integer=True) for var in variables}
    back = {symbol: var for var, symbol in symbols.items()}
    theirs = [through_sympy(index, symbols, back) for index in indices]
    finished = time.process_time()
    assert ours == theirs
    print(f"Linear: {(normalized - started) / COUNT * 1e6:.0f} µs an index")
    print(f"sympy:  {(finished - imported) / COUNT * 1e6:.0f} µs an index")
    print(f"Importing sympy: {imported - normalized:.2f} s")


if __name__ == "__main__":
    main()
