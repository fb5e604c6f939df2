"""The errors of a trace, and the user's line that they are about."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

import numpy as np

import tensorlang.errors
from tensorlang.errors import DefinitionError, TensorlangError

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (tensorlang.errors, np))
_final: ContextVar[list[str]] = ContextVar("final")


def users_line(frames: Sequence[traceback.FrameSummary] | None = None) -> str:
    """The last of those frames, or of the running ones, that is neither ours nor NumPy's."""
    running = (
        traceback.FrameSummary(frame.f_code.co_filename, line, "", lookup_line=False)
        for frame, line in traceback.walk_stack(sys._getframe())
    )
    for frame in running if frames is None else reversed(frames):
        if not frame.filename.startswith((*_LIBRARIES, contextlib.__file__)):
            return f"At {Path(frame.filename).name}, line {frame.lineno}: {frame.line}".rstrip(": ")
    return ""


def refusal(message: str) -> DefinitionError:
    """An error where NumPy has none. An `except` that caught it would take a path that NumPy does not."""
    _final.get([]).append(f"{message}\n{users_line()}")
    return DefinitionError(message)


def unsupported(what: str) -> DefinitionError:
    return refusal(
        f"tl.jit does not support {what}. Write it with functions that it does support, or with tl.ops, "
        "or compute it outside the jitted function."
    )


def check_array(value: object, error: Callable[[str], Exception] = refusal) -> None:
    """A subclass may have arithmetic of its own, and NumPy hands its class and attributes on to results."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic) and kind not in (np.ndarray, np.memmap, value.dtype.type):
        is_masked = np.ma.isMaskedArray(value)
        raise error(
            f"tl.jit cannot take a {'masked array' if is_masked else kind.__name__}, whose own behaviour "
            f"would be ignored. Use {'.filled(value)' if is_masked else 'np.asarray of it'}."
        )


@contextlib.contextmanager
def refusals_kept() -> Iterator[None]:
    """Raise a refusal again if the code in here has caught it."""
    with refusals_apart() as made:
        yield
    if made:
        raise DefinitionError(made[0])


@contextlib.contextmanager
def refusals_apart() -> Iterator[list[str]]:
    """Those that are made in here are the caller's to keep or to drop."""
    made: list[str] = []
    token = _final.set(made)
    try:
        yield made
    finally:
        _final.reset(token)


def keep_refusals(made: Sequence[str]) -> None:
    _final.get([]).extend(made)


@contextlib.contextmanager
def asking_numpy() -> Iterator[None]:
    """What NumPy refuses in here, a trace refuses in NumPy's words."""
    try:
        with np.errstate(all="ignore"):
            yield
    except TensorlangError:
        raise
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise DefinitionError(f"NumPy refuses this: {str(error).rstrip('. ')}.") from None
