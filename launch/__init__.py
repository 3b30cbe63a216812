"""Templates for clusters. Installed as `sweeper.templates`."""
