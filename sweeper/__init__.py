"""Sweeps over the sequences of `crisp`: specs, search, execution and results."""
