"""What a trace knows of strides."""

import enum


class Certainty(enum.Enum):
    """How far a trace knows something that depends on strides."""

    NO = enum.auto()
    IF_ROW_MAJOR = enum.auto()  # it holds if every argument is contiguous in row-major order
    YES = enum.auto()
