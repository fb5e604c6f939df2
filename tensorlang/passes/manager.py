"""Run a list of passes."""

from __future__ import annotations

from collections.abc import Iterable

from tensorlang.errors import ArgumentError, DefinitionError, user_facing
from tensorlang.graph.graph import Graph
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.passes.checked import Pass, check_graph
from tensorlang.passes.cleanup import eliminate_common_subexpressions, eliminate_dead_code
from tensorlang.passes.constants import expand_where_it_pays, fold_constants, inline_scalars
from tensorlang.passes.fuse_pointwise import fuse_epilogues, fuse_pointwise
from tensorlang.passes.fuse_reduce import fuse_reduce
from tensorlang.passes.layout import channels_last, flatten_pixels
from tensorlang.passes.products import scale_after_products
from tensorlang.passes.scales import fold_batch_norm
from tensorlang.passes.views import fold_views, remove_redundant_reshape, remove_redundant_transpose
from tensorlang.passes.winograd import use_winograd

DEFAULT: tuple[Pass, ...] = (
    eliminate_dead_code,
    remove_redundant_transpose,
    remove_redundant_reshape,
    fold_constants,
    eliminate_common_subexpressions,
    expand_where_it_pays,
    fuse_reduce,
    fuse_epilogues,
    fuse_pointwise,
    fold_views,
)

# These change rounding, so only an ONNX model or `fast_math` gets them, ahead of the default ones.
FOR_NETWORKS: tuple[Pass, ...] = (
    eliminate_dead_code,
    fold_constants,
    inline_scalars,
    remove_redundant_reshape,
    scale_after_products,
    fold_batch_norm,
    channels_last,
    flatten_pixels,
    fold_constants,
)

# Winograd's method lets a huge input swamp outputs that give it no weight, so it must be asked for.
FAST_MATH: tuple[Pass, ...] = (*FOR_NETWORKS, use_winograd, *DEFAULT)


@user_facing
@in_default_float_mode
def run(graph: Graph, passes: Iterable[Pass] = DEFAULT, *, show: bool = False) -> Graph:
    """Apply each pass in turn, and verify what it returns. `show` prints the graph after each.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(tl.ops.exp(x.T.T) + 1)
    >>> [node.op for node in tl.passes.run(g).nodes]
    ['input', 'pointwise']
    """
    check_graph(graph)
    for each in passes if isinstance(passes, Iterable) and not isinstance(passes, str) else [passes]:
        if not callable(each):
            raise ArgumentError(
                f"a pass is a function from Graph to Graph, found {each!r}. Write [tl.passes.fuse_pointwise]."
            )
        name, result = getattr(each, "__name__", repr(each)), each(graph)
        if not isinstance(result, Graph):
            raise ArgumentError(f"the pass {name} must return a Graph, found {type(result).__name__}.")
        try:
            if result is not graph:
                result.verify()
        except DefinitionError as error:
            raise DefinitionError(f"the pass {name} broke the graph: {error}") from None
        if show:
            print(f"# {name}: no change" if result is graph else f"# after {name}\n{result}")
        if len(result.outputs) != len(graph.outputs):
            raise DefinitionError(f"the pass {name} must keep the graph's {len(graph.outputs)} outputs.")
        graph = result
    return graph
