# VISAGE on all classes of YouTube-VIS 2021 at once. Set data.train and data.frames, and for COCO data.stills.
extends: visage-ytvis2019
data:
  rename: {car: car, frisbee: flying_disc}
base: {iterations: 60000}
