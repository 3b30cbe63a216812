"""One trial's share of a step: the tensors it trains, and its own optimiser, schedule, clipping and loss scale."""

import re
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor, nn

from crisp.compute import Compute
from crisp.data.scenarios import Step
from crisp.plugins import LossSettings, custom_settings
from crisp.settings import Config
from crisp.tensors import Tensors

_NO_DECAY = re.compile(
    r"norm|\.bn\d*\.|input_proj\.\d\.1|level_embed|\.query_|prompt_feat|prompt_embed|learnable_prompts|position_bias"
)


def iterations_of(config: Config, step: Step) -> int:
    return config.incremental.iterations_per_class * len(step.classes) if step.index else config.base.iterations


class Trainee:
    def __init__(
        self, config: Config, step: Step, frozen: Tensors, start: Tensors, compute: Compute, constants: Container[str]
    ) -> None:
        """`frozen` is already on the device. `start` holds the first values of all that this step adds or changes,
        which trains unless its name is among the `constants`."""
        self.schedule = schedule = config.incremental if step.index else config.base
        self.iterations = iterations_of(config, step)
        self.custom = custom_settings(config) if step.index else {}
        self.loss_weights: dict[str, float] = schedule.loss.model_dump(exclude_none=True)
        self.loss_weights |= {name: own.weight for name, own in self.custom.items() if isinstance(own, LossSettings)}
        self.trained: Tensors = {
            name: nn.Parameter(tensor.detach().to(compute.device, compute.dtype, copy=True))
            for name, tensor in sorted(start.items())
            if name not in constants
        }
        self.constants = compute.place({name: tensor for name, tensor in start.items() if name in constants})
        self.weights = frozen | self.constants | self.trained
        self.diverged: str | None = None
        self.curve: list[dict[str, float]] = []
        """The unweighted losses at up to a hundred iterations."""
        groups: dict[tuple[bool, bool], list[Tensor]] = {}
        for name, tensor in self.trained.items():
            groups.setdefault((name.startswith("backbone."), not _NO_DECAY.search(name)), []).append(tensor)
        self._optimiser = torch.optim.AdamW(
            [
                {
                    "params": tensors,
                    "factor": schedule.backbone_lr_factor if backbone else 1.0,
                    "weight_decay": schedule.weight_decay if decays else 0.0,
                }
                for (backbone, decays), tensors in groups.items()
            ],
            fused=True,
        )
        self.scaler = torch.amp.GradScaler(compute.device.type, enabled=compute.low == torch.float16)

    def trains_at(self, iteration: int) -> bool:
        return iteration < self.iterations and not self.diverged

    def clip(self) -> Tensor:
        """Clip the gradient, and return its norm from before."""
        self.scaler.unscale_(self._optimiser)
        return nn.utils.clip_grad_norm_(self.trained.values(), self.schedule.clip_norm, foreach=True)

    def update(self, iteration: int) -> None:
        late = iteration >= round(self.schedule.decay_at * self.iterations)
        for group in self._optimiser.param_groups:
            group["lr"] = self.schedule.lr * group["factor"] * (self.schedule.decay_factor if late else 1.0)
        self.scaler.step(self._optimiser)
        self.scaler.update()

    def forget_gradients(self) -> None:
        for tensor in self.trained.values():
            tensor.grad = None

    def result(self) -> Tensors:
        """All that the step has added or changed."""
        return {name: tensor.detach() for name, tensor in (self.constants | self.trained).items()}

    def state(self) -> tuple[Tensors, dict[str, Any]]:
        """All that `restore` needs to continue exactly."""
        moments = self._optimiser.state_dict()["state"]
        tensors = {f"{index}/{kind}": tensor for index, own in moments.items() for kind, tensor in own.items()}
        return tensors | self.trained, {
            "scaler": self.scaler.state_dict(),
            "diverged": self.diverged,
            "curve": self.curve,
        }

    def restore(self, tensors: Tensors, facts: dict[str, Any]) -> None:
        moments: dict[int, Tensors] = {}
        for name, tensor in tensors.items():
            if name in self.trained:
                self.trained[name].data.copy_(tensor)
            else:
                index, kind = name.split("/")
                moments.setdefault(int(index), {})[kind] = tensor.clone()
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self.scaler.load_state_dict(facts["scaler"])
        self.diverged, self.curve = facts["diverged"], facts["curve"]
