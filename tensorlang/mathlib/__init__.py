"""The table of element functions, and their expansions as IR, which vectorize on any target."""
