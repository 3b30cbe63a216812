# Swin-L Mask2Former-video from COCO weights, with the schedule of r50. It has no data, search or compare.
extends: r50
model:
  backbone: {kind: swin, stem_channels: 192, blocks: [2, 2, 18, 2], window: 12}
  queries: 200
