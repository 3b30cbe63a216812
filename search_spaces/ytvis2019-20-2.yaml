# CRISP on YouTube-VIS 2019: 20 classes, then 2 a step. Set data.train and data.frames.
extends: ytvis2019-20-4
scenario: 20-2
