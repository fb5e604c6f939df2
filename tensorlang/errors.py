"""The exceptions that tensorlang raises, and their tracebacks."""

import functools
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class TensorlangError(Exception):
    """The base of every error that tensorlang raises."""


class DefinitionError(TensorlangError):
    """An expression or tensor that has no meaning as written."""


class UnknownName(DefinitionError, AttributeError):
    """An attribute that does not exist, with the one that was probably meant."""


class ScheduleError(TensorlangError):
    """A schedule step that could change the result, or that cannot be carried out."""


class BoundsError(TensorlangError, IndexError):
    """A read or scatter outside a tensor's shape."""


class ArgumentError(TensorlangError, TypeError, ValueError):
    """An argument of the wrong kind, type, shape or size."""


def user_facing(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Our errors leave this function with only the user's frames. Any other exception keeps them all."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            return function(*arguments, **named)
        except TensorlangError as error:
            hide_our_frames(error)
            raise  # a bare raise does not add this frame again

    return call


def hide_our_frames(error: TensorlangError) -> None:
    """With them go the frames of the standard library that they called."""
    if os.environ.get("TENSORLANG_FULL_TRACEBACK"):
        return
    kept: list[TracebackType] = []
    entry, is_ours = error.__traceback__, False
    while entry:
        package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
        is_ours = package == __package__ or (is_ours and package in sys.stdlib_module_names)
        kept += [] if is_ours else [entry]
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = entry
