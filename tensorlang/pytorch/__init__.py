"""Kernels, built graphs and jitted functions as operators of PyTorch, which only `operator.py` imports."""
