"""What a trace has guessed about data, and the guesses that a call has shown to be wrong.

A trace needs the type of each result, but `np.linalg.eig` gives real or complex numbers as its data has it.
Every guess is checked as the call runs, and a wrong one starts the call again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorlang.graph.numpy_step import UnexpectedResult
from tensorlang.tracing.probes import Leaf
from tensorlang.tracing.refusals import users_line

_GUESSED = "this function has effects, so it cannot start again on finding it untrue that "
_GROWTH = 8


@dataclass
class Corrections:
    _dtypes: dict[tuple[str, str], Sequence[Any]] = field(default_factory=dict)  # by a step's name and line
    _varying: set[tuple[tuple[str, str], int, int]] = field(
        default_factory=set
    )  # a step's result, and its axis
    _broken: Counter[str] = field(default_factory=Counter)

    def room(self, guess: str, least: int) -> int:
        """For items whose number is data."""
        return int(least * _GROWTH ** self._broken[_GUESSED + guess])

    def needs_room(self, trace: Any, fits: Any, guess: str) -> None:
        trace.check(fits, _GUESSED + guess)
        trace.has_guessed = True

    def assumes(self, trace: Any, ok: Any, what: str) -> bool:
        """Whether the trace may rely on that, as it may until a call has broken it."""
        if f"{_GUESSED}{what}.\n{users_line()}" in self._broken:
            return False
        trace.require(ok, f"{_GUESSED}{what}.")
        trace.has_guessed = True
        return True

    def applied(self, step: tuple[str, str], leaves: Sequence[Leaf]) -> list[Leaf]:
        """The guesses for a step's results, with the types that it last gave."""
        dtypes = dict(enumerate(self._dtypes.get(step, ())))

        def corrected(n: int, leaf: Leaf) -> Leaf:
            shape = tuple(
                None if (step, n, axis) in self._varying else x for axis, x in enumerate(leaf.shape)
            )
            return leaf._replace(dtype=dtypes.get(n, leaf.dtype), shape=shape)

        return list(map(corrected, range(len(leaves)), leaves))

    def learn(self, error: Exception) -> bool:
        """Whether that error came from a wrong guess."""
        if isinstance(error, UnexpectedResult):
            self._dtypes[error.step] = error.dtypes
            self._varying.update((error.step, *each) for each in error.wrong_axes)
        elif str(error).startswith(_GUESSED):
            self._broken[str(error)] += 1
        return isinstance(error, UnexpectedResult) or str(error).startswith(_GUESSED)
