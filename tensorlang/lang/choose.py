"""One of several values, by its number."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.types import BOOL, UINT8
from tensorlang.lang.expression import Expr, ExprLike, as_index, operand
from tensorlang.lang.promotion import Operand, common_type, convert


@user_facing
def choose(index: ExprLike, choices: Sequence[ExprLike]) -> Expr:
    """`choices[index]`, in the type that they all promote to. Only the chosen one has to be in bounds.

    >>> X = tl.Constant([1, 2, 3])
    >>> tl.evaluate(tl.Compute((3,), lambda i: tl.choose(i, [X[i], -X[i], 0])))
    array([ 1, -2,  0])
    """
    if not isinstance(choices, tuple | list) or not choices:
        raise DefinitionError(f"choose takes a list of one or more choices, found {choices!r}.")
    picker, options = Expr(operand(index)), list(map(operand, choices))
    picker = picker.astype(UINT8) if picker.node.dtype == BOOL else picker
    number, dtype = as_index(picker, "the index of choose"), common_type(*options)

    def among(first: int, end: int) -> ir.Expr:
        if end - first == 1:
            return convert(options[first], dtype)
        middle = (first + end) // 2
        return make.select((picker < middle).node, among(first, middle), among(middle, end))

    text = "the index of choose is ", f", but its {len(options)} choices are numbered from 0."
    is_listed = make.all_of([make.ge(number, 0), make.lt(number, len(options))])
    if is_listed is ir.FALSE:
        raise DefinitionError(str(number).join(text))
    chosen = among(0, len(options))
    if is_listed is not ir.TRUE:
        chosen = ir.Checked(chosen, is_listed, ir.Failure("BoundsError", text, (number,)))
    return Expr(Operand(chosen, all(each.weak for each in options)))
