"""An int argument is static until it has had several values. Then it becomes data, if the function allows."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

from tensorlang.tracing.pytree import flatten

_MOST_STATIC = 3  # values of one int, beside the same shapes
_MOST_REMEMBERED = 256


class Counters:
    """An int is known by its place among the ints of a call."""

    def __init__(self) -> None:
        self.data: frozenset[int] = frozenset()
        self.static: frozenset[int] = frozenset()  # those that keep changing, but whose values Python needs
        self._seen: dict[tuple[Hashable, int], set[int]] = {}

    def changing(self, arguments: tuple[Any, ...], stay_static: bool = False) -> list[int]:
        """The further ones that this call has shown to keep changing."""
        leaves: list[Any] = []
        key = flatten(arguments, leaves, itertools.repeat(True))
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        found = []
        for place, value in enumerate(leaf for leaf in leaves if type(leaf) is int):
            if place not in self.data | self.static:
                seen = self._seen.setdefault((key, place), set())
                seen.add(value)
                found += [place] * (len(seen) > _MOST_STATIC)
        self.static |= set(found if stay_static else ())
        return found

    def settle(self, place: int, is_data: bool) -> None:
        self.data = self.data | {place} if is_data else self.data - {place}
        self.static = self.static if is_data else self.static | {place}
