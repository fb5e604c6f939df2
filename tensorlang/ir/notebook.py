"""Lets a notebook show an object, with no import of the views until one is wanted."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def displayed(cls: Class) -> Class:
    """A notebook shows its instances with `tl.show`."""

    def default_view(self: object, **_: object) -> Any:
        return sys.modules["tensorlang"].show(self)._repr_mimebundle_()

    cls._repr_mimebundle_ = default_view  # type: ignore[attr-defined]
    return cls
