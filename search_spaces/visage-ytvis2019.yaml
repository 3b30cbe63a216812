# VISAGE on all classes of YouTube-VIS 2019 at once. Set data.train and data.frames.
# The paper also trains on COCO: for that, set data.stills, and give data.frames a folder each for train and stills.
extends: r50
architecture: visage
method: joint
scenario: 40
data:
  rename: {car: sedan, motorcycle: motorbike}
clips:
  frames: 4
  reach: 10
  repeats: true
  crop: {}
  short_sides: [320, 352, 392, 416, 448, 480, 512, 544, 576, 608, 640]
  max_long_side: 768
  test_short_side: 480
base: {iterations: 20000, decay_at: 0.75}
inference: {top_k: 40}
