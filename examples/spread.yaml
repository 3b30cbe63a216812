# The example plugin's method against ECLIPSE, on the demo's videos.
extends: demo
plugins: [spread.py]
search:
  incremental.lr: {low: 5.0e-4, high: 1.0e-2, log: true}
  custom.spread.weight: {low: 0.1, high: 10, log: true}
  custom.jitter.noise: {low: 0, high: 1}
compare:
  method: [eclipse, spread_out]
sweep: {trials: 8}
