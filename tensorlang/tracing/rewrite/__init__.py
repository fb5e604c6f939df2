"""A function's control flow as calls, which a trace can see."""
