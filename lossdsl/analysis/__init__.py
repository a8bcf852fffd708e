"""What a loss does, found by evaluating it."""
