"""From canonical form back to what a person would write."""
