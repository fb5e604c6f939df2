"""What a rewritten function calls: loops and branches that become nodes where they meet data."""
