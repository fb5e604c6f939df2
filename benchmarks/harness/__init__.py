"""Running contenders fairly: the data, the worker processes, the clock and the results."""
