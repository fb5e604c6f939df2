"""Whether an index moves only one way: `max(2 * t - 1, 0) // 3` does as `t` rises, and `t % 3` does not."""

from __future__ import annotations

from tensorlang.ir.expr import Binary, Int, Op, Var
from tensorlang.ir.linear import Linear


def never_falls(form: Linear, variables: frozenset[Var]) -> bool:
    """Whether its form shows that it does not, as any of the variables rises."""
    pending = [form]
    while pending:
        for atom, factor in pending.pop().terms.items():
            match atom:
                case _ if variables.isdisjoint(atom.variables) or (atom in variables and factor > 0):
                    continue
                case Binary(Op.MIN | Op.MAX, a, b):
                    pending += [Linear.of(a) * factor, Linear.of(b) * factor]
                case Binary(Op.FLOORDIV, a, Int(divisor)):
                    pending.append(Linear.of(a) * (factor * divisor))
                case _:
                    return False
    return True
