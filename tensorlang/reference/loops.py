"""A while loop, run at a batch of points at once. Each step computes only the points that go on.

Both sides of a `where` are computed, and a loop on the side that is not chosen need not end. So a point that
outlasts the patience gets a fault of its own, and the tensor is tried again if that fault reaches it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from tensorlang.ir.expr import While
from tensorlang.reference.arithmetic import Array
from tensorlang.reference.batch import SOUND, UNFINISHED, Batch, earliest
from tensorlang.reference.fold import Scope, Task
from tensorlang.reference.plan import ExprPlan


def run_loop(
    run: Callable[[ExprPlan, Scope], Task[list[Batch]]],
    loop: While,
    step: ExprPlan,
    scope: Scope,
    patience: int,
) -> Task[list[Batch]]:
    given = [scope[node] for node in (*loop.initial, *step.captured)]
    shape = np.broadcast_shapes(*(np.shape(array) for batch in given for array in batch if array is not None))

    def flat(array: Array) -> Array:
        return np.broadcast_to(array, shape).flatten()

    captured = {node: scope[node].arranged(flat) for node in step.captured}
    state = [flat(scope[start].data) for start in loop.initial]
    started = earliest(scope[start].faults for start in loop.initial)
    faults = flat(np.array(SOUND) if started is None else started)
    live = np.flatnonzero(state[0] & (faults == SOUND))
    for _ in range(patience):
        if not live.size:
            break
        here = {node: batch.arranged(operator.itemgetter(live)) for node, batch in captured.items()}
        here |= {var: Batch(member[live]) for var, member in zip(loop.state, state, strict=True)}
        results = yield from run(step, here)
        for member, result in zip(state, results, strict=True):
            member[live] = result.data
        if (found := earliest(result.faults for result in results)) is not None:
            faults[live] = found
        live = live[state[0][live] & (faults[live] == SOUND)]
    faults[live] = UNFINISHED
    spoiled = faults.reshape(shape) if faults.min(initial=SOUND) < SOUND else None
    return [Batch(member.reshape(shape), spoiled) for member in state]
