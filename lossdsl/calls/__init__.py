"""One call of a loss: its arguments, the run of its kernel, and the search for a NaN."""
