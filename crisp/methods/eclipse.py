"""ECLIPSE (Kim et al., CVPR 2024): CRISP's banks with its four parts off."""

from dataclasses import replace

from crisp.methods.crisp import CRISP

PARTS_OFF = {
    "base.prompts": False,
    "base.loss.isc": 0.0,
    "base.loss.ic": 0.0,
    "incremental.prompts": False,
    "incremental.loss.isc": 0.0,
    "incremental.loss.ic": 0.0,
    "incremental.init.method": "mean",
}
ECLIPSE = replace(CRISP, fixed=PARTS_OFF)
