"""`tl.show`, and what notebooks call by themselves. The views are imported only once one is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensorlang.errors import user_facing
from tensorlang.ir.notebook import displayed
from tensorlang.ir.stmt import Function, Stmt
from tensorlang.lang.tensor import Tensor

if TYPE_CHECKING:
    from tensorlang.display.page import Page


@user_facing
def show(what: object, view: str | None = None, *, sizes: Mapping[Any, int] | None = None) -> Page:
    """A view that a notebook displays, `print` gives as text, and `.save(path)` writes as a web page.

    A tensor has the view "formula". A schedule has "loops", "order", "steps" and "passes", and a kernel has
    those, "llvm" and "assembly". A graph has "diagram" and "passes". The first is the default.
    `sizes={"N": 100}` gives the Dims a value, for "loops" and "order".

    >>> B = tl.Compute((2, 3), lambda y, x: y + x, name="B")
    >>> s = tl.Schedule(B)
    >>> stage = s[B].reorder(*reversed(s[B].axes))
    >>> tl.show(s, "order")
    B[y, x]
    1 3 5
    2 4 6
    ...
    """
    from tensorlang.display.views import page_of

    return page_of(what, view, sizes)


for _class in (Tensor, Function, Stmt):  # those that are imported later say so themselves
    displayed(_class)
