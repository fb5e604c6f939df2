"""The automatic scheduler."""
