"""A loss in the terms of another framework."""
