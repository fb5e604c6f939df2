"""Element functions and narrow types written as IR, so that they vectorize on any target."""
