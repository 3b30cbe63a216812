# The frames that VISAGE's tracker remembers, on YouTube-VIS 2019. It trains once.
extends: visage-ytvis2019
search:
  tracker.memory: [2, 3, 5, 10]
sweep: {sampler: grid}
