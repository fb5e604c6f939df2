"""From an optimized graph to one native function: its kernels, its workspace and the code that calls them."""
