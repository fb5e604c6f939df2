"""The entry point that takes a definition or a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from tensorlang.build import build as build_kernel
from tensorlang.build import target_by_keyword
from tensorlang.errors import ArgumentError, DefinitionError, user_facing
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.stmt import Function
from tensorlang.kernel import Kernel
from tensorlang.lang.arguments import as_fast_math
from tensorlang.lang.expression import as_name
from tensorlang.lang.tensor import Tensor
from tensorlang.recipe import Tensors
from tensorlang.runtime.host import resolve_target
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target

if TYPE_CHECKING:
    from tensorlang.executor.model import Model
    from tensorlang.graph.graph import Graph
    from tensorlang.passes.checked import Pass


@overload
def build(
    what: Graph,
    inputs: None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    sizes: Mapping[Any, int] | None = None,
    target: Target | str | None = None,
    passes: Iterable[Pass] | None = None,
) -> Model: ...
@overload
def build(
    what: Schedule | Tensors | Function,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    sizes: Mapping[Any, int] | None = None,
    target: Target | str | None = None,
) -> Kernel: ...
@user_facing
@target_by_keyword
@in_default_float_mode
def build(
    what: Schedule | Tensors | Function | Graph,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    sizes: Mapping[Any, int] | None = None,
    target: Target | str | None = None,
    passes: Iterable[Pass] | None = None,
) -> Kernel | Model:
    """Compile a schedule, some outputs, a lowered function or a Graph, for this CPU or a lesser one by name.

    `sizes={"N": 1000}` tells the automatic schedule what sizes are usual. The result still takes any.
    A Graph first goes through `passes`, which are `tl.passes.DEFAULT` unless given.
    """
    if isinstance(what, Schedule | Tensor | Sequence | Function):
        if passes is not None:
            raise ArgumentError(f"passes= applies only to a Graph, found {type(what).__name__}.")
        return build_kernel(what, inputs, name, fast_math, sizes=sizes, target=target)

    from tensorlang.executor.model import Model  # a program with no graph never pays for these
    from tensorlang.graph.graph import Graph
    from tensorlang.passes.manager import DEFAULT, FAST_MATH, run

    if not isinstance(what, Graph):
        raise DefinitionError(
            f"build takes a tensor, a list of them, a Schedule, a lowered function or a Graph, "
            f"found {type(what).__name__}."
        )
    if inputs is not None:
        raise ArgumentError("a Graph has its inputs already, in the order of g.input. Leave the list out.")
    fast_math = as_fast_math(fast_math)
    what.verify()
    usual = FAST_MATH if fast_math else DEFAULT
    optimized = run(what, usual if passes is None else passes)
    output_names = [node.name for node in what.outputs]  # before fusion joins them to others
    return Model(optimized, as_name(name, "graph"), output_names, fast_math, sizes, resolve_target(target))
