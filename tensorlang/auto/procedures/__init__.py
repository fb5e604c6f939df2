"""Schedule a procedure: raise its independent loops to Computes, and keep the others in order."""
