"""Programs from the textbooks, as people write them in NumPy and for Numba."""

from benchmarks.textbook import habits, others, scalars, slices

GROUPS = {module.__name__.rpartition(".")[2]: module.PROGRAMS for module in (slices, scalars, habits, others)}
PROGRAMS = {name: program for group in GROUPS.values() for name, program in group.items()}
