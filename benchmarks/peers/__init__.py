"""One module for each library. A contender is a function from a Job to a Call, or None if it has none."""
