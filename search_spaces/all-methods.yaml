# Every method on YouTube-VIS 2019, with one budget. A method's study leaves out the keys that it does not read.
extends: r50
search:
  incremental.lr: {low: 1.0e-5, high: 5.0e-4, log: true}
  incremental.iterations_per_class: {low: 50, high: 300, step: 25}
  incremental.loss.isc: {low: 0.1, high: 10, log: true}
  incremental.loss.ic: {low: 0.1, high: 10, log: true}
  incremental.init.align: [mean_norm, spectrum, mean_shift, none]
  incremental.loss.distillation: {low: 0.5, high: 300, log: true}
  incremental.loss.importance: {low: 0.3, high: 10, log: true}
  incremental.pseudo_labels.overlap: {low: 0.3, high: 0.9}
compare:
  method: [ft, mib, comformer, combo, eclipse, crisp, joint]
sweep: {trials: 16, pruner: none}
