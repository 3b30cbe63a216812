# CRISP on YouTube-VIS 2019: 20 classes, then 4 a step. Set data.train and data.frames.
extends: r50
scenario: 20-4
search:
  incremental.lr: {low: 2.0e-5, high: 1.0e-3, log: true}
  incremental.loss.isc: {low: 0.1, high: 10, log: true}
  incremental.loss.ic: {low: 0.1, high: 10, log: true}
  incremental.iterations_per_class: {low: 50, high: 300, step: 25}
  incremental.init.align: [mean_norm, spectrum, mean_shift, none]
  inference.delta_base: {low: 0.2, high: 1}
  inference.delta_new: {low: 0.2, high: 1}
sweep: {trials: 128}
