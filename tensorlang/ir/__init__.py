"""The typed, immutable IR that every other package shares."""

from tensorlang.ir import pickling, printer  # noqa: F401  (each registers itself for the classes of the IR)
