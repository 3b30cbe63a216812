"""A bottleneck ResNet with frozen batch norm, under detectron2's weight names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crisp.settings import Backbone


class FrozenNorm(nn.Module):
    """Batch norm whose four vectors are constants."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, gain: float) -> None:
        super().__init__()
        for name, value in (("weight", gain), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)):
            self.register_buffer(name, torch.full((channels,), value))


class NormedConv(nn.Conv2d):
    """A convolution and its frozen norm, computed as one convolution."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = FrozenNorm(outputs, gain)

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")

    def _folded(self) -> tuple[Tensor, Tensor]:
        scale = self.norm.weight * (self.norm.running_var + 1e-5).rsqrt()
        return self.weight * scale[:, None, None, None], self.norm.bias - self.norm.running_mean * scale

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input, *self._folded(), self.stride, self.padding)

    def fused(self) -> nn.Conv2d:
        """The same function with the norm folded in once, for weights that no longer change."""
        plain = nn.Conv2d(
            self.in_channels,
            self.out_channels,
            self.kernel_size[0],
            self.stride[0],
            self.kernel_size[0] // 2,
            device="meta",
        )
        plain.weight, plain.bias = (nn.Parameter(tensor, requires_grad=False) for tensor in self._folded())
        return plain


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, stride: int, first: bool, gain: float) -> None:
        super().__init__()
        self.shortcut = NormedConv(inputs, outputs, 1, stride, gain=0.5**0.5) if first else nn.Identity()
        self.conv1 = NormedConv(inputs, inner, 1)
        self.conv2 = NormedConv(inner, inner, 3, stride)
        self.conv3 = NormedConv(inner, outputs, 1, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv3(self.conv2(self.conv1(x).relu_()).relu_())
        return y.add_(self.shortcut(x)).relu_()


class Stem(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = NormedConv(3, channels, 7, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(self.conv1(x), 3, stride=2, padding=1).relu()


class ResNet(nn.Module):
    def __init__(self, sizes: Backbone) -> None:
        super().__init__()
        self.stem = Stem(sizes.stem_channels)
        # Frozen norms do not normalise a random start, so its residual branches begin small.
        gain = (2 * sum(sizes.blocks)) ** -0.5
        channels = sizes.stem_channels
        groups = zip(sizes.blocks, sizes.bottleneck_channels, sizes.out_channels, strict=True)
        for group, (count, inner, outputs) in enumerate(groups):
            blocks = [Bottleneck(channels, inner, outputs, 2 if group else 1, True, gain)]
            blocks += [Bottleneck(outputs, inner, outputs, 1, False, gain) for _ in range(count - 1)]
            self.add_module(f"res{group + 2}", nn.Sequential(*blocks))
            channels = outputs

    def forward(self, x: Tensor) -> list[Tensor]:
        """Frames [F, 3, H, W] to the maps res2 to res5, at strides 4 to 32."""
        maps = []
        for part in self.children():
            x = part(x)
            maps.append(x)
        return maps[1:]
