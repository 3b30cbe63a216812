# Every method on the demo's videos, with one budget. Follow it with `confirm --seeds 3` and `table`.
extends: demo
search:
  incremental.lr: {low: 1.0e-4, high: 1.0e-2, log: true}
  incremental.loss.distillation: {low: 1, high: 300, log: true}
compare:
  method: [ft, mib, comformer, combo, eclipse, crisp, joint]
sweep: {trials: 6, pruner: none}
