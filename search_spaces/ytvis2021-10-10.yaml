# CRISP on YouTube-VIS 2021: 10 classes, then 10 a step. Set data.train and data.frames.
extends: ytvis2021-20-5
scenario: 10-10
base: {iterations: 750}
