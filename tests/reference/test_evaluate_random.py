"""Random nests of reductions, guards and gathers, against one element at a time in plain Python."""

import functools
import operator
import random

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.types import INT64
from tensorlang.reference import fold, interpreter

DATA = np.array([[2, 0, 3, 1], [1, 4, -1, 2], [3, 2, 0, 0], [0, 1, 2, 5]])
TABLE = tl.Constant(DATA)
FOLDS = {
    "sum": (tl.sum, sum),
    "max": (tl.max, max),
    "argmin": (tl.argmin, lambda values: values.index(min(values))),
    "in order": (
        lambda value, axis: tl.reduce(lambda s, x: 2 * s - x, value, axis, 1),
        lambda values: functools.reduce(lambda s, x: 2 * s - x, values, 1),
    ),
    "associative": (
        lambda value, axis: tl.reduce(operator.add, value, axis, 5, associative=True),
        lambda values: 5 + sum(values),
    ),
}


def read(row, column):
    if not (0 <= row < 4 and 0 <= column < 4):
        raise IndexError
    return int(DATA[row, column])


def program(rng, depth, variables, reusable):
    """An expression, and a function from the variables' values to its own."""

    def smaller(bound=variables):
        return program(rng, depth - 1, bound, reusable)

    kind = rng.choice(["read", "read", "add", "where", "fold", "fold"]) if depth > 0 else "variable"
    if kind == "variable":
        var = rng.choice(variables)
        return var, lambda at: at[var.name]
    if kind == "fold":
        name, axes, extents = rng.choice(list(FOLDS)), [], []
        for n in range(1 if name == "argmin" else rng.randint(1, 2)):
            if rng.random() < 0.5 and not axes:
                axis, extent = rng.choice(reusable), lambda at: 3
            else:
                steps, extent = program(rng, rng.randint(0, 1), [*variables, *axes], reusable)
                axis = tl.ReduceAxis(tl.minimum(steps + 1, 4), name=f"k{rng.random()}{n}")
                extent = functools.partial(lambda steps, at: min(steps(at) + 1, 4), extent)
            axes.append(axis)
            extents.append(extent)
        body, value = smaller([*variables, *axes])

        def folded(at):
            points = [at]
            for axis, extent in zip(axes, extents, strict=True):
                points = [point | {axis.name: n} for point in points for n in range(extent(point))]
            return INT64.wrap(FOLDS[name][1](list(map(value, points))))

        return FOLDS[name][0](body, axes), folded
    (a, first), (b, second) = smaller(), smaller()
    if kind == "add":
        return a - b, lambda at: INT64.wrap(first(at) - second(at))
    if kind == "read":
        return TABLE[a, b % 4], lambda at: read(first(at), second(at) % 4)
    guarded = tl.where((a >= 0) & (a < 4), TABLE[a, 1], b)
    return guarded, lambda at: read(first(at), 1) if 0 <= first(at) < 4 else second(at)


@pytest.mark.parametrize("batch", [5, 1 << 16])
def test_random_programs(batch, monkeypatch):
    monkeypatch.setattr(interpreter, "_LARGEST_BATCH", batch)
    monkeypatch.setattr(fold, "_LONGEST_IN_ORDER", 2)
    rng, refused = random.Random(batch), 0
    reusable = [tl.ReduceAxis(3, name=name) for name in "rs"]
    for _ in range(150):
        made = []

        def element(i, j, made=made):
            made.extend(program(rng, rng.randint(1, 3), [i, j], reusable))
            return made[0]

        C = tl.Compute((3, 4), element)
        try:
            expected = [[made[1]({"i": i, "j": j}) for j in range(4)] for i in range(3)]
        except (IndexError, ValueError):  # a bad read, or an empty maximum
            refused += 1
            with pytest.raises((tl.BoundsError, tl.ArgumentError)):
                tl.evaluate(C)
        else:
            assert tl.evaluate(C).tolist() == expected, made[0]
    assert 10 < refused < 75
