"""The evaluator's parts. They use NumPy and nothing of the compiler."""
