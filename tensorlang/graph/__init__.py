"""Whole-array programs: typed nodes in order, and the values that record them."""

from tensorlang.graph import stored  # noqa: F401  (it registers how graphs pickle)
