"""Benchmarks, run as `python -m benchmarks NAME...`. docs/performance.md has their methods and results."""
