"""Gradients, Hessians, and what they are at a kink."""
