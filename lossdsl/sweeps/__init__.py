"""Cross-validates formulas and settings, and ranks them by one metric. `search.sweep` is the way in."""
