"""From a definition to its loops, and from a definition, loops or a graph to native code."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from tensorlang.advice import found_instead
from tensorlang.compiler.recipe import Tensors, is_schedule, lower_recipe, program_of, recipe_of
from tensorlang.errors import ArgumentError, DefinitionError, Parameters, Result, user_facing
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.stmt import Function
from tensorlang.kernel import Kernel
from tensorlang.lang.arguments import as_fast_math
from tensorlang.lang.expression import Element, as_name
from tensorlang.lang.tensor import Tensor
from tensorlang.runtime.host import TARGET_NAMES, resolve_target
from tensorlang.target import Target

if TYPE_CHECKING:
    from tensorlang.executor.model import Model
    from tensorlang.graph.graph import Graph
    from tensorlang.passes.checked import Pass
    from tensorlang.schedule.schedule import Schedule

# Of other compilers. Options may follow, as in "llvm -mcpu=skylake", "cuda:0" or "nvidia/nvidia-a100".
_FOREIGN_TARGET = re.compile(
    r"(llvm|c|cpu|arm_cpu|native|gpu|cuda|nvptx|rocm|opencl|metal|vulkan|webgpu|hexagon|stackvm)(\s+-.*|:\d+)?"
    r"|(nvidia|apple|aws|raspberry-pi)/.*",
    re.IGNORECASE,
)


def target_by_keyword(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """TVM's users pass a target by position, where it would be taken for the inputs or for a name."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        for given in arguments[1:]:
            text = given.strip() if isinstance(given, str) else ""
            if isinstance(given, Target) or text in TARGET_NAMES or _FOREIGN_TARGET.fullmatch(text):
                raise ArgumentError(
                    f"{function.__name__} takes a target only as target=, found {given!r} by position. The "
                    f"targets are CPUs: {', '.join(map(repr, TARGET_NAMES))}. Leave it out for this one, or "
                    "write name= if it is the kernel's name."
                )
        if any(isinstance(given, Tensor) for given in arguments[2:]):
            raise ArgumentError(
                f"{function.__name__} takes the inputs in one list, as in tl.{function.__name__}(s, [A, B]), "
                "found them one by one."
            )
        return function(*arguments, **named)

    return call


@user_facing
@target_by_keyword
@in_default_float_mode
def lower(
    what: Schedule | Tensors,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    sizes: Mapping[Any, int] | None = None,
    target: Target | str | None = None,
    after: str | None = None,
) -> Function:
    """The loops of a schedule, or of the automatic schedule of some outputs. Bounds are not checked.

    `after` names a later pass, to show the loops as it leaves them.

    >>> A = tl.Placeholder((4,), name="A")
    >>> B = tl.Compute((4,), lambda i: 2 * A[i], name="B")
    >>> print(*tl.lower(tl.Schedule(B)).script().splitlines()[-2:], sep="\\n")
        for i in range(4):
            B[i] = 2.0 * A[i]
    """
    from tensorlang.lowering.pipeline import PASS_NAMES, after_each_pass  # a cached kernel needs no pass

    if after is not None and after not in PASS_NAMES:
        raise ArgumentError(f"there is no pass named {after!r}. In order, they are: {', '.join(PASS_NAMES)}.")
    machine = resolve_target(target)
    recipe = recipe_of(what, inputs, name, fast_math, sizes)
    function = lower_recipe(recipe, machine, what if is_schedule(what) else None)
    if after is None:
        return function
    return next(f for f in after_each_pass(function, machine) if f.last_pass == after)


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

    >>> A = tl.Placeholder(("N",), name="A")
    >>> kernel = tl.build(tl.Compute(A.shape, lambda i: A[i] * i), [A])
    >>> kernel(np.float32([5, 5, 5]))
    array([ 0.,  5., 10.], dtype=float32)
    """
    if is_schedule(what) or isinstance(what, Element | Sequence | Function):
        if passes is not None:
            raise ArgumentError(f"passes= applies only to a Graph, found {type(what).__name__}.")
        program = program_of(recipe_of(what, inputs, name, fast_math, sizes))
        return Kernel(program, resolve_target(target), what if is_schedule(what) else None)

    # A program with no graph never pays for these.
    from tensorlang.executor.building import Settings, build_graph
    from tensorlang.graph.graph import Graph
    from tensorlang.graph.imported import ImportedGraph

    if not isinstance(what, Graph):
        raise DefinitionError(
            f"build takes a tensor, a list of them, a Schedule, a lowered function or a Graph, "
            f"{found_instead(what)}"
        )
    if inputs is not None:
        raise ArgumentError("a Graph has its inputs already, in the order of g.input. Leave the list out.")
    settings = Settings(as_name(name, "graph"), as_fast_math(fast_math), sizes, resolve_target(target))
    if isinstance(what, ImportedGraph) and what.is_unchanged and passes is None:
        from tensorlang.executor.networks import build_network

        return build_network(what, settings)
    return build_graph(what, settings, passes)
