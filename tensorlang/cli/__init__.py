"""The `tensorlang` command."""
