"""An example plugin: a loss, a query initialiser, and a method made of the two."""

import torch
import torch.nn.functional as F
from torch import Tensor

from crisp.plugins import LossSettings, Settings, View, initialiser, loss, method, setting


class Spread(LossSettings):
    margin: float = setting(0.2, "Cosines below this cost nothing.", ge=-1, le=1)


@loss(Spread)
def spread(view: View, settings: Spread) -> Tensor:
    """Keeps the final states of a clip's queries apart."""
    unit = F.normalize(view.states[-1], dim=-1)
    return (unit @ unit.mT - settings.margin).relu().triu(1).mean()


class Jitter(Settings):
    noise: float = setting(0.3, "Size of the noise, as a share of the old queries' spread.", ge=0)


@initialiser(Jitter)
def jitter(banks: list[Tensor], count: int, settings: Jitter, generator: torch.Generator) -> Tensor:
    """Noisy copies of old queries."""
    old = torch.cat(banks)
    copies = old[torch.randint(len(old), (count,), generator=generator)]
    return copies + settings.noise * old.std(0) * torch.randn(copies.shape, generator=generator)


spread_out = method(like="eclipse", losses=[spread], fixed={"incremental.init.method": "jitter"})
