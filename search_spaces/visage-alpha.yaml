# The share of appearance in VISAGE's tracker, on YouTube-VIS 2021. It trains once.
extends: visage-ytvis2021
search:
  tracker.alpha: [0, 0.25, 0.5, 0.75, 1]
sweep: {sampler: grid}
