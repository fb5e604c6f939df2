"""The exceptions that tensorlang raises, and their tracebacks."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeVar

from tensorlang.advice import OF_CALLS, for_attribute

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


class NoSuchAxis(ScheduleError, IndexError):
    """A number that names none of a stage's axes."""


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
        except TypeError:
            if (misfit := _misfit(function, arguments, named)) is None:
                raise
        try:
            raise misfit
        except TensorlangError as error:
            hide_our_frames(error)
            raise

    return call


def _misfit(function: Callable[..., Any], arguments: Any, named: Any) -> ArgumentError | None:
    """The error, if the arguments do not fit the parameters."""
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **named)
    except TypeError as error:
        name = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
        hint = OF_CALLS.get(name, "").replace("{name}", name)
        return ArgumentError(f"{name}{inspect.Signature(bare)}: {error}. {hint}".rstrip())
    return None


def unknown_name(owner: str, name: str, advice: Mapping[str, str], known: Iterable[str]) -> UnknownName:
    return UnknownName(f"{owner} has no attribute {name!r}. {for_attribute(name, advice, known)}".rstrip())


class Advising:
    """An attribute that it lacks is an error that names the one to use."""

    __slots__ = ()
    _advice: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:  # to which this would say that it has every attribute

        def __getattr__(self, name):
            kind = type(self)
            if isinstance(own := getattr(kind, name, None), property):
                return own.__get__(self)  # whose own AttributeError has led here
            try:
                raise unknown_name(f"{kind.__name__!r} object", name, kind._advice, dir(kind))
            except UnknownName as error:
                hide_our_frames(error)
                raise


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
