"""The typed, immutable IR that every other package shares."""
