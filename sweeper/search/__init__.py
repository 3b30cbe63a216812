"""The Optuna studies: asking, grouping into packs, pruning and choosing the best."""
