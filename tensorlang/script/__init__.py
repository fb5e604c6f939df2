"""A lowered function as Python that people read, and that runs."""
