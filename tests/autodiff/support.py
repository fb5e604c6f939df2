import numpy as np


def sample(*shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape) for shape in shapes]


def by_differences(function, *arrays, step=1e-6):
    """The gradient by each array. The function gets copies."""

    def at(n, index, change):
        moved = [each.copy() for each in arrays]
        moved[n][index] += change
        return function(*moved)

    return [
        np.reshape([(at(n, i, step) - at(n, i, -step)) / (2 * step) for i in np.ndindex(x.shape)], x.shape)
        for n, x in enumerate(arrays)
    ]
