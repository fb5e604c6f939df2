"""Element functions and narrow types written as IR, so that they vectorize on any target."""

from tensorlang.mathlib.cost import cost
from tensorlang.mathlib.expand import expand_math

__all__ = ["cost", "expand_math"]
