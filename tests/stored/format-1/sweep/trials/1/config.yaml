data:
  train: null
  frames: null
  categories: null
  stills: null
  rename: {}
  valid: null
  test: null
  train_on: train
  split: {valid: 0.2, test: 0.0, seed: 0}
  generate: {classes: 3, videos: 12, frames: 2, size: 48, seed: 0}
scenario: 2-1
class_order: null
method: crisp
architecture: mask2former
appearance_stages: [3, 4, 5]
plugins: []
custom: {}
seed: 0
precision: float32
model:
  weights: null
  backbone:
    kind: resnet
    stem_channels: 8
    blocks: [1, 1, 1, 1]
    bottleneck_channels: [8, 8, 8, 8]
    out_channels: [16, 16, 16, 16]
    window: 7
    name: null
    options: {}
    weights: auto
  width: 32
  mask_dim: 16
  heads: 2
  encoder_layers: 1
  encoder_ffn: 32
  encoder_points: 2
  decoder_layers: 1
  decoder_ffn: 32
  queries: 6
  pixel_mean: [123.675, 116.28, 103.53]
  pixel_std: [58.395, 57.12, 57.375]
  size_divisor: 32
text_encoder: null
points: {count: 48, oversample: 3.0, importance: 0.75}
pretrain:
  lr: 0.0001
  backbone_lr_factor: 0.1
  weight_decay: 0.05
  clip_norm: 0.01
  decay_at: 0.6666666666666666
  decay_factor: 0.1
  loss: {class: 2.0, bce: 5.0, dice: 5.0, no_object: 0.1}
  iterations: 0
  batch: 8
  size: 64
  seed: 0
clips:
  batch: 2
  frames: 2
  repeats: false
  crop: null
  stills: 0.5714285714285714
  rotation: 15.0
  reach: 20
  short_sides: [48]
  max_long_side: 1333
  flip: true
  other_objects: drop
  departed_objects: keep
  test_short_side: 48
base:
  lr: 0.001
  backbone_lr_factor: 0.1
  weight_decay: 0.05
  clip_norm: 1.0
  decay_at: 0.6666666666666666
  decay_factor: 0.1
  loss: {class: 2.0, bce: 5.0, dice: 5.0, no_object: 0.1, isc: 3.0, ic: 0.0, contrast: 2.0, cosine: 3.0}
  prompts: true
  prompt_match: once
  prompt_entry: before
  isc_similarity: cosine
  iterations: 60
  checkpoint: null
incremental:
  lr: 0.01
  backbone_lr_factor: 0.1
  weight_decay: 0.05
  clip_norm: 0.01
  decay_at: 0.6666666666666666
  decay_factor: 0.1
  loss: {class: 2.0, bce: 5.0, dice: 5.0, no_object: 0.1, isc: 3.0, ic: 3.0, contrast: 2.0, cosine: 3.0, distillation: null, importance: 3.0, mask_features: 0.0, old_queries: 0.0}
  prompts: true
  prompt_match: once
  prompt_entry: before
  isc_similarity: cosine
  iterations_per_class: 3
  ic_target: base
  init: {method: pca, select: top, align: mean_norm, scale: 1.0, sign: 1, seed: 0}
  pseudo_labels: {threshold: 0.0, overlap: null, strict: null}
  distilled_stages: last
  unbiased_start: true
  adapter_rank: 16
  queries: 3
  stages: first_last
  pool: null
  seed: 0
inference: {top_k: 10, delta_base: 0.5, delta_new: 0.6, window: 100}
tracker: {alpha: 0.75, memory: 5, favours: oldest, mask_scores: true}
cache: {pool_gb: 8.0, validation_gb: 2.0}
checkpoint_seconds: 120.0
