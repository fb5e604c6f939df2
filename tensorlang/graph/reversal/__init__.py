"""What it takes to run the steps of a loop backward."""
