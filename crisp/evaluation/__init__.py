"""Inference, video AP and the continual metrics."""
