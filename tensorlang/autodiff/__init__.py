"""Reverse-mode differentiation of definitions. What it gives is more definitions."""
