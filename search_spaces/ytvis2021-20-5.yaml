# CRISP on YouTube-VIS 2021: 20 classes, then 5 a step. Set data.train and data.frames.
extends: r50
scenario: 20-5
incremental: {iterations_per_class: 300}
search:
  incremental.lr: {low: 2.0e-5, high: 1.0e-3, log: true}
  incremental.loss.isc: {low: 0.1, high: 10, log: true}
  incremental.loss.ic: {low: 0.1, high: 10, log: true}
  incremental.iterations_per_class: {low: 100, high: 600, step: 50}
  incremental.init.align: [mean_norm, spectrum, mean_shift, none]
  inference.delta_base: {low: 0.2, high: 1}
  inference.delta_new: {low: 0.2, high: 1}
sweep: {trials: 128}
