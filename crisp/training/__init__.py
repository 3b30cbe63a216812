"""Matching, losses, the iteration loop and the sequence loop."""
