"""The order in which a recurrence computes its elements, which follows from its reads of itself."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Sequence
from typing import NoReturn

from tensorlang.arith.dependence import SelfRead, self_reads, undecided
from tensorlang.arith.offsets import split_offset
from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Cast, Expr, Load, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.printer import label
from tensorlang.ir.types import INT64


def find_sweep(states: Sequence[tuple[Buffer, Expr]], axes: Sequence[Var]) -> tuple[tuple[Var, int], ...]:
    """Pick an axis along which no read looks ahead, and set aside the reads that look back; repeat."""
    reads = self_reads(states, axes)
    sweep: dict[int, int] = {}
    checkable: set[Load] = set()  # a check will do for these, if no further axis settles them
    while not _fit_in_one_step(reads, sweep):
        if way := next(_ways_on(reads, [n for n in range(len(axes)) if n not in sweep]), None):
            dimension, step, left = way
            checkable.update(read.load for read in reads if _is_open(read, dimension))
            sweep[dimension], reads = step, left
        elif any(read.load in checkable for read in reads):
            reads = [read for read in reads if read.load not in checkable]
        else:
            _refuse(reads)
    return tuple((axes[n], step) for n, step in sweep.items())


def _fit_in_one_step(reads: Sequence[SelfRead], sweep: dict[int, int]) -> bool:
    """Whether they only make the members of a tuple wait for one another, in some order."""
    order = graphlib.TopologicalSorter[Buffer]()
    for read in reads:
        order.add(read.reader, read.load.buffer)
    try:
        order.prepare()
    except graphlib.CycleError:
        return False
    return all(read.is_level(sweep) for read in reads)


def _ways_on(reads: list[SelfRead], dimensions: list[int]) -> Iterator[tuple[int, int, list[SelfRead]]]:
    """Each with the reads that it leaves: by fixed distances, by a proof, and last by a check."""
    by_constants = sorted(dimensions, key=lambda n: any(_varies(read, n) for read in reads))
    for may_check in (False, True):
        for dimension in by_constants:
            checked = [read for read in reads if may_check and _is_open(read, dimension)]
            proved = [read for read in reads if read not in checked]
            looks_ahead = checked and all(_seems_ahead(read, dimension) for read in checked)
            for step in (-1, 1) if looks_ahead else (1, -1):
                if all(read.gap(dimension).behind(step).least >= 0 for read in proved):
                    left = undecided(proved, dimension, step)
                    if len(left) < len(reads) and not _contradicts(checked, dimension, step):
                        yield dimension, step, left


def _varies(read: SelfRead, dimension: int) -> bool:
    offset = read.offsets[dimension].expr()
    return offset.reads_memory or not all(var.is_size for var in offset.variables)


def _with_positive_sizes(read: SelfRead, dimension: int) -> SelfRead:
    variables = read.offsets[dimension].expr().variables
    return read.assuming(make.ge(var, 1) for var in variables if var.is_size)


def _is_open(read: SelfRead, dimension: int) -> bool:
    """Whether only the call can tell: the distance is data, or a size that might be 0."""
    gap = _with_positive_sizes(read, dimension).gap(dimension)
    is_apart = gap.least > 0 or gap.most < 0
    return _is_data(read, dimension) or (is_apart and gap != read.gap(dimension))


def _is_data(read: SelfRead, dimension: int) -> bool:
    """The state of a while loop counts as data, during the loop and after it."""
    offset, axes = read.offsets[dimension].expr(), dict(read.domain)
    is_in_loop = not all(var.is_size or var in axes for var in offset.variables)
    return offset.reads_memory or is_in_loop


def _contradicts(checked: Sequence[SelfRead], dimension: int, step: int) -> bool:
    gaps = (_with_positive_sizes(read, dimension).gap(dimension).behind(step) for read in checked)
    return any(gap.least <= gap.most < 0 for gap in gaps)


def _seems_ahead(read: SelfRead, dimension: int) -> bool:
    """Whether it is written as `S[i + d]`, and not as `S[i - d]` or `S[d]`."""
    index, own = read.load.indices[dimension], read.domain[dimension][0]
    if not (isinstance(index, Cast) and index.value.dtype == INT64):
        return False
    known, data = map(Linear.of, split_offset(index.value))
    return known.slope(own) == 1 and all(factor > 0 for factor in data.terms.values())


def _refuse(reads: Sequence[SelfRead]) -> NoReturn:
    name = label(reads[0].reader.name)
    shown = " and ".join(dict.fromkeys(repr(read.load) for read in reads[:3]))
    raise DefinitionError(
        f"no order of the elements of {name} computes each before it is read, as in {shown}. A recurrence "
        f"reads only earlier elements, such as {name}[i - 1], or {name}[k] with k = tl.ReduceAxis(i), "
        "and all its reads must agree on which way is back."
    )
