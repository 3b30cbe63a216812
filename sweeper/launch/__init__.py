"""Handing a sweep to a Ray cluster, to Slurm or to KubeRay."""
