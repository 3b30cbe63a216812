# MinVIS on all classes of YouTube-VIS 2019 at once. Set data.train and data.frames.
extends: r50
architecture: minvis
method: joint
scenario: 40
clips: {batch: 32, frames: 1}
base: {iterations: 6000}
