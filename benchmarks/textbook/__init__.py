"""Programs from the textbooks, as people write them in NumPy and for Numba."""

from benchmarks.textbook import scalars, slices

PROGRAMS = slices.PROGRAMS | scalars.PROGRAMS
