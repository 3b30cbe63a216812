"""What mixed precision and a pool cost in mAP, on the demo over five seeds."""

from pathlib import Path
from typing import Any

from benchmarks.commands import demos, paired, row, spread, sweep
from crisp.compute import Compute

POOL = 13
"""A third of the 40 iterations of a step of the demo's baseline."""
CASES: dict[str, dict[str, Any]] = {
    "float32": {},
    f"float32, a pool of {POOL}": {"incremental.pool": POOL},
    "bfloat16": {"precision": "bfloat16"},
}
if not Compute.choose("auto").low:
    CASES["bfloat16"]["plugins"] = [Path(__file__).with_name("bfloat16_products.py")]


def main(scratch: Path) -> None:
    row("Baseline trial", "Final mAP by seed", "Mean ± sd", "Against float32, paired")
    plain: list[float] = []
    for number, (name, settings) in enumerate(CASES.items()):
        reuse = {"sweep.reuse": [scratch / "0"]} if number else {}
        _, trials = sweep(scratch / str(number), demos(5), {"search": {}, "precision": "float32"}, reuse, settings)
        values = [trial["steps"][-1]["map"] for trial in sorted(trials, key=lambda trial: trial["study"])]
        plain = plain or values
        row(name, ", ".join(f"{value:.1f}" for value in values), spread(values), paired(values, plain))
