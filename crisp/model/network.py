"""The part of Mask2Former-video that all banks share: backbone, pixel decoder and decoder layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crisp.architectures import ARCHITECTURES
from crisp.compute import Compute
from crisp.model.attention import Attention
from crisp.model.backbones import make_backbone
from crisp.model.decoder import Decoder
from crisp.model.deformable import LEVELS
from crisp.model.features import Features
from crisp.model.pixel_decoder import PixelDecoder
from crisp.model.resnet import NormedConv
from crisp.settings import Config, Model
from crisp.tensors import Tensors

# Pixels encoded at a time without gradients. On a CPU, a frame or two keep the activations near its cache.
_PIXELS_AT_ONCE = {"cpu": 2**19, "cuda": 2**23}


class Network(nn.Module):
    def __init__(self, sizes: Model) -> None:
        super().__init__()
        self.sizes, self.per_frame = sizes, False
        self.pooled: list[int] = []
        """The positions of the backbone's maps that features keep."""
        self.backbone, self.channels, self._maps = make_backbone(sizes)
        self.sem_seg_head = nn.ModuleDict(
            {"pixel_decoder": PixelDecoder(sizes, self.channels), "predictor": Decoder(sizes)}
        )
        self.eval()  # A library's backbone then keeps its statistics, and draws nothing at random.

    @classmethod
    def skeleton(cls, sizes: Model) -> "Network":
        """Names and shapes, without values."""
        with torch.device("meta"):
            return cls(sizes)

    @classmethod
    def holding(cls, config: Config, weights: Tensors) -> "Network":
        """A network over the very tensors of `weights`, which may hold others too. Only parameters among them train."""
        network, architecture = cls.skeleton(config.model), ARCHITECTURES[config.architecture]
        network.per_frame = architecture.per_frame
        network.pooled = [stage - 2 for stage in config.appearance_stages if architecture.embeds]
        like = weights["sem_seg_head.predictor.level_embed.weight"]
        for name, buffer in network.named_buffers():
            if name not in weights:  # A table that a library's backbone works out for itself.
                buffer.data = buffer.to(like.device, like.dtype if buffer.is_floating_point() else None)
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(weights[name].requires_grad)
        network.load_state_dict({name: weights[name] for name in network.state_dict()}, assign=True)
        return network

    @classmethod
    def frozen(cls, config: Config, weights: Tensors, compute: Compute) -> "Network":
        """The same function for weights that stay: norms folded, and matrices in the format they are read in."""
        network = cls.holding(config, compute.place({name: tensor.detach() for name, tensor in weights.items()}))
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                if isinstance(child, NormedConv):
                    parent.add_module(name, child.fused())
        precast(network, compute, (Attention,))
        return network.to(memory_format=torch.channels_last)

    @property
    def constants(self) -> set[str]:
        """Of a skeleton: the names of what never trains, such as frozen norms."""
        return set(self.state_dict()) - {name for name, own in self.named_parameters() if own.requires_grad}

    @property
    def decoder(self) -> nn.Module:
        return self.sem_seg_head["predictor"]

    def encode(self, clips: list[Tensor], size: tuple[int, int], compute: Compute) -> Features:
        """Clips of uint8 RGB frames [T, H, W, 3], each padded to `size` after normalising.

        For a per-frame architecture every frame becomes a clip of its own.
        """
        frames = [frame for clip in clips for frame in clip]
        at_once = max(1, _PIXELS_AT_ONCE[compute.device.type] // (size[0] * size[1]))
        if at_once >= len(frames) or torch.is_grad_enabled():
            maps = self._encode_frames(frames, size, compute)
        else:
            maps = []
            for start in range(0, len(frames), at_once):
                parts = self._encode_frames(frames[start : start + at_once], size, compute)
                maps = maps or [part.new_empty(len(frames), *part.shape[1:]) for part in parts]
                for whole, part in zip(maps, parts, strict=True):
                    whole[start : start + at_once] = part
        maps = [whole.unflatten(0, (len(frames if self.per_frame else clips), -1)) for whole in maps]
        return Features(maps[:LEVELS], maps[LEVELS], maps[LEVELS + 1 :], self.per_frame)

    def _encode_frames(self, frames: list[Tensor], size: tuple[int, int], compute: Compute) -> list[Tensor]:
        mean, std = torch.tensor(
            [self.sizes.pixel_mean, self.sizes.pixel_std], dtype=compute.dtype, device=compute.device
        )
        padded = [
            F.pad(
                (frame.to(compute.device) - mean) / std,
                (0, 0, 0, size[1] - frame.shape[1], 0, size[0] - frame.shape[0]),
            )
            for frame in frames
        ]
        with compute.autocast():
            stages = self._maps(torch.stack(padded).permute(0, 3, 1, 2))
            maps = self.sem_seg_head["pixel_decoder"](stages) + [stages[index].detach() for index in self.pooled]
        return [whole.permute(0, 2, 3, 1).to(compute.low or compute.dtype).contiguous() for whole in maps]


def precast(frozen: nn.Module, compute: Compute, more: tuple[type[nn.Module], ...] = ()) -> None:
    """Store the matrices of a frozen module in low precision, which autocast would redo on every call."""
    for module in frozen.modules():
        if compute.low and isinstance(module, (nn.Linear, nn.Conv2d, *more)):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.to(compute.low)
