import argparse
import importlib
import platform
import tempfile
from pathlib import Path

import torch

NAMES = ("throughput", "overhead", "scoring", "scaling", "memory", "quality", "search", "profile", "device", "systems")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="+", choices=NAMES)
device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
names = parser.parse_args().names
print(f"{platform.machine()}, {device}, torch {torch.__version__}, Python {platform.python_version()}")
for name in names:
    print(f"\n## {name}\n", flush=True)
    with tempfile.TemporaryDirectory(prefix="crisp-bench-") as scratch:
        importlib.import_module(f"benchmarks.{name}").main(Path(scratch))
