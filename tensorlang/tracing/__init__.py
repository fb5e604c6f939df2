"""NumPy code as a Graph: tracers for its arrays, and what each NumPy function records."""
