"""What stands for one of Python's own objects, whose contents are data."""

from __future__ import annotations

import sys
from typing import Any, ClassVar

import numpy as np

from tensorlang.tracing.refusals import unsupported


class Impostor:
    """To code that is not ours it has that class. What it cannot do as that would is refused."""

    stands_for: ClassVar[type]
    description = ""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        is_ours = str(sys._getframe(1).f_globals.get("__name__")).startswith("tensorlang.")
        return type(self) if is_ours else self.stands_for

    def refuse(self, *_: Any, **__: Any) -> Any:
        raise unsupported(f"this use of {self.description}")

    def __getattr__(self, name: str) -> Any:
        if hasattr(self.stands_for, name):
            self.refuse()
        raise AttributeError(f"{self.stands_for.__name__!r} object has no attribute {name!r}")

    __len__ = __iter__ = __bool__ = __eq__ = __hash__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __delitem__ = __str__ = __repr__ = __format__ = refuse


class Character(Impostor):
    """Of a string, at an index that is data. It can be compared, and has its `ord`."""

    stands_for, description = str, "a character whose index is data"

    def __init__(self, code: Any) -> None:
        self.code = code

    def __eq__(self, other: object) -> Any:
        if type(other) is Character:
            return self.code == other.code
        return self.code == ord(other) if isinstance(other, str) and len(other) == 1 else False

    def __ne__(self, other: object) -> Any:
        return self.__eq__(other) ^ True

    __hash__ = Impostor.refuse


def codes_of(text: str | bytes) -> Any:
    return np.array(list(map(ord, text)) if isinstance(text, str) else list(text), np.int32)
