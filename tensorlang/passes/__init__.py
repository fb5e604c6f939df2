"""Functions from Graph to Graph. Each leaves its argument alone, and returns it if nothing changes."""

from tensorlang.passes.cleanup import eliminate_common_subexpressions, eliminate_dead_code
from tensorlang.passes.constants import expand_broadcast_const, fold_constants
from tensorlang.passes.fuse_pointwise import fuse_epilogues, fuse_pointwise
from tensorlang.passes.fuse_reduce import fuse_reduce
from tensorlang.passes.layout import channels_last
from tensorlang.passes.manager import DEFAULT, run
from tensorlang.passes.scales import fold_batch_norm
from tensorlang.passes.views import fold_views, remove_redundant_reshape, remove_redundant_transpose

__all__ = [
    "DEFAULT",
    "channels_last",
    "eliminate_common_subexpressions",
    "eliminate_dead_code",
    "expand_broadcast_const",
    "fold_batch_norm",
    "fold_constants",
    "fold_views",
    "fuse_epilogues",
    "fuse_pointwise",
    "fuse_reduce",
    "remove_redundant_reshape",
    "remove_redundant_transpose",
    "run",
]
