"""Whole-array programs: typed nodes in order, and the values that record them."""
