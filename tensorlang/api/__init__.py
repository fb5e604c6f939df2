"""What users call to compile: `build`, `lower`, `simplify` and `tune`."""
