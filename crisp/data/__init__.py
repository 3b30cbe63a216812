"""Annotations, splits, scenarios, clips and generated videos."""
