"""Stages, the primitives that shape their loops, and what makes a schedule legal."""
