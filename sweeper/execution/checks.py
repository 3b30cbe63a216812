"""Making sure that a node sees the same program and the same files as the driver."""

import socket
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from crisp.errors import InputError
from sweeper.provenance import source

PATIENCE = 300


@dataclass(frozen=True)
class Expectations:
    source: str
    paths: list[Path]

    def check(self) -> None:
        """On the node."""
        node = f"The node {socket.gethostname()}"
        if source() != self.source:
            raise InputError(
                f"{node} runs crisp-sweeper {source()}, and the driver {self.source}. Install the same on both."
            )
        if missing := [path for path in self.paths if not path.exists()]:
            raise InputError(
                f"{node} does not see {missing[0]}. Put the data, the weights and --out on storage that every node "
                "mounts at the same path; CRISP_WEIGHTS names the folder for downloaded weights."
            )


def check_nodes(expected: Expectations) -> None:
    """On every node that could hold a pack now. One that joins later checks itself when it gets its first."""
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(lambda: _problem(expected))
    for node, answer in [
        (node, task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote())
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]:
        try:
            problem = ray.get(answer, timeout=PATIENCE)
        except (ray.exceptions.RayTaskError, ray.exceptions.GetTimeoutError) as error:
            reason = str(error).strip().splitlines()[-1]
            problem = f"The node {node['NodeManagerHostname']} cannot run crisp-sweeper ({reason}). Install it there."
        except ray.exceptions.RayError:  # The node has just gone, and gets no pack.
            continue
        if problem:
            raise InputError(problem)


def _problem(expected: Expectations) -> str | None:
    try:
        expected.check()
    except InputError as error:
        return str(error)
    return None
