"""What every whole-array operator shares: its name, its arguments, and what each kind of them leads to."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.lang.expression import Value
from tensorlang.lang.tensor import Tensor

OPERATORS: dict[str, Operator] = {}


class Operator(abc.ABC):
    """It takes its name and documentation from a function, whose parameters are operands or attributes."""

    def __init__(self, function: Callable[..., Any], attributes: Sequence[str] = ()) -> None:
        self.name = self.__name__ = function.__name__
        self.__doc__ = function.__doc__
        self.function = function
        operands = [p for p in inspect.signature(function).parameters.values() if p.name not in attributes]
        self.operand_names = tuple(operand.name for operand in operands)
        self._signature = inspect.Signature(operands)
        self._defaults = tuple(operand.default for operand in operands)
        self._required = self._defaults.count(inspect.Parameter.empty)
        OPERATORS[self.name] = self

    @abc.abstractmethod
    def define(self, operands: Sequence[Any], **attributes: Any) -> Tensor:
        """The operator's one definition, on Tensors and scalars."""

    @abc.abstractmethod
    def run(self, operands: Sequence[Any], out: Any, **attributes: Any) -> Any:
        """Compute that definition on arrays and scalars."""

    def apply(self, given: Sequence[Any], named: dict[str, Any], out: Any, **attributes: Any) -> Any:
        operands = (*given, *self._defaults[len(given) :])
        if named or not self._required <= len(given) <= len(self.operand_names):
            operands = self._bind(given, named)
        if not [each for each in operands if isinstance(each, Value)]:
            return self.run(operands, out, **attributes)
        if not any(isinstance(each, Tensor) for each in operands):
            raise DefinitionError(
                f"tl.ops.{self.name} takes whole arrays or Tensors, not one element. "
                "Inside a Compute, use the element functions, such as tl.exp."
            )
        if out is not None:
            raise ArgumentError(f"{self.name} of a Tensor returns a Compute, so it takes no out=.")
        return self.define(operands, **attributes)

    def _bind(self, given: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*given, **named)
        except TypeError as error:
            raise ArgumentError(f"{self.name} takes ({', '.join(self.operand_names)}): {error}.") from None
        bound.apply_defaults()
        return bound.args

    def __repr__(self) -> str:
        return f"<operator {self.name}({', '.join(self.operand_names)})>"

    def __reduce__(self) -> tuple[Callable[[str], Operator], tuple[str]]:
        return _named, (self.name,)


def _named(name: str) -> Operator:
    return OPERATORS[name]
