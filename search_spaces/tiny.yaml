# A small model and a short schedule, for trying things on a CPU. It has no data, search or compare.
scenario: 4-2
model:
  weights: null
  backbone:
    stem_channels: 32
    blocks: [1, 1, 1, 1]
    bottleneck_channels: [32, 32, 48, 64]
    out_channels: [64, 64, 96, 128]
  width: 64
  mask_dim: 32
  heads: 4
  encoder_layers: 1
  encoder_ffn: 128
  encoder_points: 2
  decoder_layers: 3
  decoder_ffn: 128
  queries: 12
points: {count: 256}
# A frozen encoder that has only learned to call new classes background cannot learn them later. COCO prevents that
# at the paper's size; here a short pretraining on generated shapes does.
pretrain: {iterations: 500, lr: 2.0e-3, backbone_lr_factor: 1, clip_norm: 1}
clips: {batch: 8, short_sides: [64], test_short_side: 64}
base: {iterations: 120, lr: 1.0e-3, clip_norm: 1}
incremental: {iterations_per_class: 20, lr: 2.0e-3, clip_norm: 1, queries: 4}
