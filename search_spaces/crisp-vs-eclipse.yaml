# CRISP and ECLIPSE on YouTube-VIS 2019, from one base and with one budget. Set data.train and data.frames.
extends: ytvis2019-20-4
base: {prompts: false, loss: {isc: 0}}
compare:
  method: [crisp, eclipse]
