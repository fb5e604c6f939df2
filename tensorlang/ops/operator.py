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
    """It takes its name, operands and documentation from a function. Attributes are keywords of its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = self.__name__ = function.__name__
        self.__doc__ = function.__doc__
        self.function = function
        self.signature = inspect.signature(function)
        self.operand_names = tuple(self.signature.parameters)
        OPERATORS[self.name] = self

    @abc.abstractmethod
    def define(self, operands: Sequence[Any], **attributes: Any) -> Tensor:
        """The operator's one definition, on Tensors and scalars."""

    @abc.abstractmethod
    def run(self, operands: Sequence[Any], out: Any, **attributes: Any) -> Any:
        """Compute that definition on arrays and scalars."""

    def apply(self, given: Sequence[Any], named: dict[str, Any], out: Any, **attributes: Any) -> Any:
        operands = given if len(given) == len(self.operand_names) and not named else self._bind(given, named)
        if not any(isinstance(each, Value) for each in operands):
            return self.run(operands, out, **attributes)
        if not any(isinstance(each, Tensor) for each in operands):
            raise DefinitionError(
                f"tl.ops.{self.name} takes whole arrays or Tensors, not one element. "
                "Inside a Compute, use the element functions, such as tl.exp."
            )
        if out is not None:
            raise ArgumentError(f"{self.name} of a Tensor returns a Compute, so it takes no out=.")
        return self.define(operands, **attributes)

    def _bind(self, given: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        try:
            bound = self.signature.bind(*given, **named)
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
