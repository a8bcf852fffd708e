"""Rewrites against overflow, underflow and cancellation."""
