# The ablation on the demo's videos. Follow it with `confirm --seeds 3` and `table --kind ablation`.
extends: [ablation, demo]
search: {}
