"""What a jitted function reads and writes outside itself: globals, closures, attributes and items."""
