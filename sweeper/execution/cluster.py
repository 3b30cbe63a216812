"""Starting or joining Ray without reaching outside. Import this before anything imports Ray."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from crisp.errors import InputError, brief
from sweeper.devices import Node

SHORT_TMP = "/tmp"
"""Ray keeps sockets in its temporary folder, whose paths may not pass 107 bytes, as they would under a long TMPDIR."""
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The studies are the record, so Tune need not save its own state.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
    # A pack that is told to stop has this long to end its iteration and save.
    "TUNE_FORCE_TRIAL_CLEANUP_S": "6",
    "TUNE_WARN_THRESHOLD_S": "1000",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


@contextmanager
def connected(address: str | None, local: Node) -> Iterator[None]:
    """Join the cluster at `address`, or else run a private one on this machine's loopback."""
    os.environ.update(_QUIET)
    if not address:
        # Ray reads these once, as it is imported.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    with tempfile.TemporaryDirectory(prefix="crisp-", dir=SHORT_TMP, ignore_cleanup_errors=True) as scratch:
        try:
            if address:
                _join(address)
            else:
                _start(Path(scratch), local)
            yield
        finally:
            ray.shutdown()


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]} Check the address, and that "
            "RAY_AUTH_MODE and RAY_AUTH_TOKEN are the cluster's."
        ) from None


def private_home(scratch: Path) -> dict[str, str]:
    """The environment for Ray's own processes.

    Unless it finds this file in its home, a Ray head asks the cloud metadata addresses where it runs.
    """
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase(), "RAY_USAGE_STATS_ENABLED": "0"}


def _start(scratch: Path, local: Node) -> None:
    import ray
    from ray._private import services

    # A signal to our process group, as `timeout` sends it, must leave the cluster alive while the packs save.
    home, apart = str(Path.home()), partial(services.ConsolePopen, process_group=0)
    with patch.dict(os.environ, private_home(scratch)), patch.object(services, "ConsolePopen", apart):
        try:
            ray.init(
                "local",
                num_cpus=local.cpus,
                num_gpus=local.gpus,
                include_dashboard=False,
                object_store_memory=100 * 2**20,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
                _temp_dir=str(scratch),
            )
        except Exception as error:  # A bare one is what Ray raises when a busy machine starts it too slowly.
            raise OSError(f"Ray did not start on this machine ({brief(error)})") from None


def nodes() -> list[Node]:
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(own.get("CPU", 0)), int(own.get("GPU", 0))) for own in alive]
