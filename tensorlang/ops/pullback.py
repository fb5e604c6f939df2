"""The gradient of an operator by one of its operands, which follows from that operator's own definition.

Its operands are the cotangent, the operator's result and the operator's operands. Each that the gradient
does not read is None, so `types` says what they all were.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorlang.errors import DefinitionError
from tensorlang.ir.compose import redefine
from tensorlang.ir.definition import Formula
from tensorlang.ir.expr import Buffer, Load
from tensorlang.lang.tensor import Compute, Placeholder, Tensor
from tensorlang.ops.operator import OPERATORS, Kind, Operator

if TYPE_CHECKING:
    from tensorlang.autodiff.reverse import Adjoint


class Gradient(NamedTuple):
    adjoint: Adjoint
    stand_ins: list[Buffer | None]  # what it reads for the cotangent, the result, and each operand

    @property
    def is_the_cotangent(self) -> bool:
        tensor, cotangent = self.adjoint.tensor, self.stand_ins[0]
        if not (tensor and cotangent and isinstance(formula := tensor.source, Formula)):
            return False
        return tensor.shape == cotangent.shape and formula.value is Load(cotangent, formula.axes)


def gradient_of(
    operands: Sequence[Any], of: str, by: int, zeros: int, types: Sequence[Any], options: Sequence[Any]
) -> Gradient:
    """`operands` are the operator's own, of which only the numbers matter here."""
    from tensorlang.autodiff.reverse import Adjoint, pull_back  # a program with no gradient needs neither
    from tensorlang.autodiff.terms import Zeros, adjoint_type

    def stand_in(operand: Any, described: Any, is_variable: bool) -> Any:
        if described is None or not (is_variable or operand is None or isinstance(operand, Tensor)):
            return operand
        shape, dtype, weak = described
        return Tensor(Placeholder(shape, dtype, of).buffer, weak)

    given = [stand_in(*pair, n == by) for n, pair in enumerate(zip(operands, types, strict=True))]
    output = OPERATORS[of].describe(given, **dict(options)).tensor
    cotangent = Placeholder(output.shape, adjoint_type(output.buffer.dtype), "cotangent").buffer
    (adjoint,) = pull_back([(output.buffer, Adjoint(cotangent, Zeros(zeros)))], [given[by].buffer])
    result = Placeholder(output.shape, output.buffer.dtype, of).buffer
    if adjoint.tensor and isinstance(output.buffer.source, Formula):
        copies = {output.buffer: result}
        redefine([adjoint.tensor], copies)
        adjoint = adjoint._replace(tensor=copies.get(adjoint.tensor, adjoint.tensor))
    return Gradient(
        adjoint, [cotangent, result, *(x.buffer if isinstance(x, Tensor) else None for x in given)]
    )


class Pullback(Operator):
    def __init__(self, name: str, kind: Kind) -> None:
        def function() -> None:
            """The gradient of an operator by one of its operands."""

        function.__name__ = name
        super().__init__(function)
        self.kind = kind

    def define(self, operands: Sequence[Any], **attributes: Any) -> Tensor:
        (tensor, _), stand_ins = gradient_of(operands[2:], **attributes)
        assert tensor, "a gradient that is 0 is never recorded"
        copies = {
            own: (x if isinstance(x, Tensor) else Compute((), lambda x=x: x, dtype=own.dtype)).buffer
            for own, x in zip(stand_ins, operands, strict=True)
            if own and x is not None
        }
        redefine([tensor], copies)
        return Tensor(copies.get(tensor, tensor))

    def run(self, operands: Sequence[Any], out: Any, **attributes: Any) -> Any:
        raise DefinitionError(f"{self.name} is only ever a node of a graph. Use tl.grad.")


pullback = Pullback("pullback", Kind.CONTRACTION)
chain_rule = Pullback("chain_rule", Kind.ELEMENTWISE)  # of an element function, where nothing is broadcast
