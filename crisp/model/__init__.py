"""Mask2Former-video, query banks, semantic prompts and weight files."""
