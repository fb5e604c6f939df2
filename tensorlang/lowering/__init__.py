"""From a schedule to loops, and from loops to what code generation takes. See `pipeline`."""
