"""What users write, and the evaluator that says what it means."""
