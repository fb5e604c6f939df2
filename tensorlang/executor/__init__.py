"""A graph as a Program, and the built graph."""
