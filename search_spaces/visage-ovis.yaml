# VISAGE on all classes of OVIS at once. Set data.train and data.frames, and for COCO data.stills.
extends: visage-ytvis2019
scenario: 25
data:
  rename: {car: Vehical, bus: Vehical, truck: Vehical, motorcycle: Motorcycle}
base: {iterations: 60000}
inference: {top_k: 25}
