"""The simplifier and the prover, held to an SMT solver."""
