# One trial of CRISP on YouTube-VIS 2019, with the release's choice wherever it differs from the paper.
extends: r50
clips: {other_objects: no_object, departed_objects: no_object}
base: {prompts: false, loss: {isc: 0}}
incremental:
  isc_similarity: dot
  init: {select: random, sign: -1}
  # The released loader replays its first epoch, which is about this many batches for four classes.
  pool: 14
