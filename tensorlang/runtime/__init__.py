"""Loading, the call boundary, the thread pool and scratch memory."""
