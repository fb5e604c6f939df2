"""The NumPy evaluator: what a definition means. It shares no arithmetic with the compiler."""
