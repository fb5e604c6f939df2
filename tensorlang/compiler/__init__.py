"""A Program as native code: compiled, exported or measured."""
