# detectron2 is not on PyPI. `make detectron2` creates this environment and installs crisp-sweeper into it.
# For a GPU, replace each `cpu*` by `cuda*`.
name: crisp-sweeper
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - detectron2=*=cpu*
  - pytorch=2.10.*=cpu*
  - torchvision=*=cpu*
  - pip
