# VISAGE's share of appearance on generated track and swap videos. docs/methods.md has the commands that make them.
extends: [visage-alpha, tiny]
scenario: 8
data:
  train: ../runs/films/train/track.json
  frames: {train: ../runs/films/train, valid: ../runs/films/valid}
clips: {batch: 4, crop: null}
base: {iterations: 500}
inference: {top_k: 8}
compare:
  data.valid: [../runs/films/valid/track.json, ../runs/films/valid/swap.json]
  seed: [0, 1, 2]
