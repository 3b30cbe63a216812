"""Continual video instance segmentation: one sequence, or many that share their frozen work."""
