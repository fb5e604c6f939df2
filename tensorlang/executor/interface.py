"""What a built graph takes and gives, for those that Python stands in front of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorlang.errors import ArgumentError
from tensorlang.graph.graph import Graph
from tensorlang.ir.arrays import Array
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.plain import storable
from tensorlang.ir.printer import label
from tensorlang.lang.arguments import as_argument
from tensorlang.reference.sizes import bind_sizes
from tensorlang.runtime.call import in_order


@storable
@dataclass(frozen=True, eq=False)
class Interface:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    advice: str

    @staticmethod
    def of(graph: Graph) -> Interface:
        inputs, outputs = (
            tuple(Buffer(x.name, x.type.element, x.type.sizes) for x in nodes)
            for nodes in (graph.inputs, graph.outputs)
        )
        return Interface(inputs, outputs, graph.advice_on_inputs())

    def ordered(self, positional: Sequence[object], named: Mapping[str, object]) -> Sequence[object]:
        if len(positional) > len(self.inputs):
            raise ArgumentError(f"{len(positional)} arguments are too many. {self._usage()}")
        is_plain = not named and len(positional) == len(self.inputs)
        return positional if is_plain else in_order(self.inputs, positional, named, self._usage)

    def checked(self, given: Sequence[object]) -> tuple[list[Array], dict[Var, int]]:
        """The inputs as arrays, and the sizes that they bind."""
        arrays = [as_argument(x, buffer, "input") for x, buffer in zip(given, self.inputs, strict=True)]
        return arrays, bind_sizes(zip(self.inputs, (x.shape for x in arrays), strict=True), ())

    def _usage(self) -> str:
        names = ", ".join(label(each.name) for each in self.inputs)
        return f"The model takes the inputs ({names}). {self.advice}".rstrip()
