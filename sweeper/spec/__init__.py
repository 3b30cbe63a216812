"""YAML in, checked settings and a search space out."""
