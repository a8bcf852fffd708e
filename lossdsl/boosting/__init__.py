"""What boosting needs from a formula: a start, and derivatives that a tree can safely step on."""
