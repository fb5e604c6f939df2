"""The exceptions that tensorlang raises."""


class TensorlangError(Exception):
    """The base of every error that tensorlang raises."""


class DefinitionError(TensorlangError):
    """An expression or tensor that has no meaning as written."""


class ScheduleError(TensorlangError):
    """A schedule step that could change the result, or that cannot be carried out."""


class BoundsError(TensorlangError, IndexError):
    """A read or scatter outside a tensor's shape."""


class ArgumentError(TensorlangError, TypeError, ValueError):
    """An argument of the wrong kind, type, shape or size."""
