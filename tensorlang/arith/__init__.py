"""The simplifier: index normal form, intervals and proofs, and algebra over the reals."""
