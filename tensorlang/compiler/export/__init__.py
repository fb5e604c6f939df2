"""Ahead-of-time export: an object file and a C header, which need no Python."""
