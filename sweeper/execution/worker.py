"""A pack as a Ray Tune trial."""

import os
import socket
import time
import traceback
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune

from crisp.downloads import FOLDER_VARIABLE
from crisp.errors import InputError
from crisp.training.events import Event, Progress, StepDone
from crisp.training.pack import Member, Pack
from sweeper.devices import Claim
from sweeper.execution.checks import Expectations
from sweeper.provenance import source

SECONDS_BETWEEN_NEWS = 1.0


@dataclass(frozen=True)
class Order:
    root: Path
    claim: Claim
    expected: Expectations | None
    """What to check first on a cluster's node."""
    weights: Path | None
    """The driver's folder of downloaded weights. Ray's own way to pass variables would expand each `$` in it."""
    members: list[Member] = field(default_factory=list)
    test: bool = False
    verdicts: Any = None
    """The actor from which to hear who is pruned after each step; None if nobody is."""


@dataclass(frozen=True)
class Placed:
    facts: dict[str, Any]
    """Where the pack runs, and which program."""


@dataclass(frozen=True)
class Failure:
    summary: str
    details: str
    external: bool
    """Whether a file or the disk is at fault, which no further trial would change."""


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class Verdicts:
    """The way back from the driver to the packs, which Tune's results lack."""

    def __init__(self) -> None:
        self._pruned: dict[str, list[int]] = {}

    def post(self, pack: str, pruned: list[int]) -> None:
        self._pruned[pack] = pruned

    def collect(self, pack: str) -> list[int]:
        return self._pruned.pop(pack, [])


class PackWorker(tune.Trainable):
    """Each Tune step runs the pack until it has news. Tune hands that to the driver before it asks for more."""

    def setup(self, config: dict[str, Any]) -> None:
        self._events = self._run(config["order"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The process serves the next pack too, and keeps its imports, annotations and text encoder."""
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        due = time.monotonic() + SECONDS_BETWEEN_NEWS
        try:
            for event in self._events:
                if not isinstance(event, Progress) or time.monotonic() >= due:
                    return {"event": event}
        except Exception as error:
            external = isinstance(error, InputError | OSError)
            summary = str(error) if external else f"{type(error).__name__}: {error}"
            return {"event": Failure(summary, traceback.format_exc(), external), "done": True}
        return {"event": None, "done": True}

    def cleanup(self) -> None:
        self._events.close()

    def _run(self, order: Order) -> Generator[Event | Placed, None, None]:
        if order.weights:
            os.environ[FOLDER_VARIABLE] = str(order.weights)
        if order.expected:
            order.expected.check()
        torch.set_num_threads(order.claim.cpus)
        pack = Pack(order.members, order.root, None if order.claim.gpus else "cpu", order.test)
        yield Placed(
            {
                "source": source(),
                "host": socket.gethostname(),
                "process": os.getpid(),
                "node": ray.get_runtime_context().get_node_id(),
                "gpus": list(map(str, ray.get_gpu_ids())),
                "device": pack.compute.device.type,
                "precision": pack.compute.precision,
            }
        )
        events = pack.run()
        try:
            for event in events:
                yield event
                if order.verdicts and isinstance(event, StepDone):
                    pack.drop(ray.get(order.verdicts.collect.remote(self.trial_id)))
        finally:
            events.close()
