"""One Ray node of a Slurm job, as `python -m sweeper.execution.node ADDRESS_FILE`.

The first task is the head and writes its address to the file. All leave when the file goes. Cores and GPUs are the
allocation's and every port is a free one, so that two jobs can share a machine.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from crisp.files import write_text
from sweeper.execution.cluster import SHORT_TMP, private_home

_ANY_FREE_PORT = ("min-worker-port", "max-worker-port", "dashboard-agent-listen-port")
PATIENCE = 300


def main(address_file: Path) -> int:
    # On TERM the driver needs a few more seconds of its cluster to save; it removes the file afterwards.
    signal.signal(signal.SIGTERM, lambda *_: None if address_file.exists() else sys.exit(1))
    head = os.environ.get("SLURM_PROCID", "0") == "0"
    gpus = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name and name != "NoDevFiles"]
    cpus = os.environ.get("SLURM_CPUS_PER_TASK", "1")
    options = [f"--num-cpus={cpus}", f"--num-gpus={len(gpus)}", f"--object-store-memory={100 * 2**20}"]
    options += [f"--{name}=0" for name in _ANY_FREE_PORT]
    with tempfile.TemporaryDirectory(prefix="crisp-", dir=SHORT_TMP, ignore_cleanup_errors=True) as scratch:
        if head:
            options += ["--head", f"--port={_free_port()}", f"--ray-client-server-port={_free_port()}"]
            options += ["--include-dashboard=false", "--disable-usage-stats"]
        else:
            for _ in range(PATIENCE):
                if not address_file.exists():
                    time.sleep(1)
            options.append(f"--address={address_file.read_text()}")
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--temp-dir={scratch}", *options]
        node = subprocess.Popen(command, env=os.environ | private_home(Path(scratch)), stdout=subprocess.DEVNULL)
        try:
            started = Path(scratch, "ray_current_cluster")
            while head and node.poll() is None and not (started.exists() and started.read_text()):
                time.sleep(0.2)
            if head and node.poll() is None:
                write_text(address_file, started.read_text().strip())
            while node.poll() is None and address_file.exists():
                time.sleep(0.5)
            return node.poll() or 0
        finally:
            node.terminate()
            node.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
