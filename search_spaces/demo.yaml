# A whole sweep in a few minutes on two cores: three steps of coloured shapes, with real CLIP prompts.
extends: tiny
data:
  generate: {classes: 8, videos: 400}
  split: {valid: 0.15, test: 0.15}
search:
  incremental.loss.isc: {low: 0.1, high: 10, log: true}
  incremental.loss.ic: {low: 0.1, high: 10, log: true}
  incremental.iterations_per_class: {low: 10, high: 40, step: 5}
  incremental.init.align: [mean_norm, spectrum, mean_shift, none]
sweep:
  trials: 16
