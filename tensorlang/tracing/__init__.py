"""NumPy code as a Graph: stand-ins for its arrays, and what each NumPy function records."""
