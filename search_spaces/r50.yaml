# The paper's model and schedule: ResNet-50 Mask2Former-video from COCO weights. It has no data, search or compare.
scenario: 20-4
model: {weights: coco, width: 256, encoder_layers: 6, decoder_layers: 9, queries: 100}
clips: {batch: 16, short_sides: [360, 480], test_short_side: 360}
base: {iterations: 1500, lr: 1.0e-4}
incremental: {iterations_per_class: 150, lr: 1.0e-4, queries: 10}
