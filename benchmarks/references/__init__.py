"""The expected results of the catalog's cases, in NumPy alone and in types wide enough to be exact.

Each function takes a case's inputs, then its options by name.
"""
