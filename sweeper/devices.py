"""What a pack holds, and how many packs the machines can hold at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from crisp.errors import InputError
from crisp.forks import cores
from sweeper.spec.models import Resources

MOST_CPUS = 16
"""Beyond this many cores, two packs get more done than one."""


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int

    @classmethod
    def local(cls) -> "Node":
        import torch

        return cls(cores(), torch.cuda.device_count())


@dataclass(frozen=True)
class Claim:
    cpus: int
    gpus: float

    @classmethod
    def of(cls, resources: Resources, nodes: Sequence[Node]) -> "Claim":
        """What each pack holds. Raises if no node could ever provide that."""
        gpus = float(any(node.gpus for node in nodes)) if resources.gpus == "auto" else resources.gpus
        shares = [n.cpus // max(1, int(n.gpus / gpus) if gpus else 1) for n in nodes if n.cpus and n.gpus >= gpus]
        claim = cls(max(1, min([*(shares or [1]), MOST_CPUS])) if resources.cpus == "auto" else resources.cpus, gpus)
        if not claim.slots(nodes):
            have = "; ".join(f"{node.cpus} CPUs and {node.gpus} GPUs" for node in dict.fromkeys(nodes))
            raise InputError(
                f"resources asks for {claim} a pack, and the machines have {have}. "
                "Lower resources.cpus or resources.gpus, or set them to auto."
            )
        return claim

    def __str__(self) -> str:
        return f"{self.cpus} CPUs and {self.gpus:g} GPUs"

    def slots(self, nodes: Sequence[Node]) -> int:
        return sum(min(n.cpus // self.cpus, int(n.gpus / self.gpus) if self.gpus else n.cpus) for n in nodes)
