"""U-Nets with gates at every scale.

They have no normalisation layers, so a voxel's dose depends on its surroundings alone: it is the same in a
training crop as in the whole body.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Convolution(nn.Conv3d):
    """On a CPU, torch's bf16 weight gradients are garbage for a volume one or two voxels thin. Those run in fp32."""

    def forward(self, images: Tensor) -> Tensor:
        if self.kernel_size[0] < 3 or min(images.shape[2:]) > 2:
            return super().forward(images)
        with torch.autocast("cpu", enabled=False):
            return super().forward(images.float())


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> nn.Conv3d:
    layer = _Convolution(inputs, outputs, size, stride, (size - 1) // 2)
    nn.init.normal_(layer.weight, std=gain * (2 / layer.weight[0].numel()) ** 0.5)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class _Block(nn.Module):
    """Two convolutions. Between them, the gate volume scales and shifts the features."""

    def __init__(self, width: int, gates: int, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.first, self.second = convolution(width, width), convolution(width, width, gain=0.1 if residual else 1.0)
        self.gate = convolution(gates, 2 * width, 1, gain=0.1) if gates else None

    def forward(self, features: Tensor, gates: Tensor) -> Tensor:
        hidden = self.first(F.silu(features))
        if self.gate:
            scale, shift = self.gate(gates).chunk(2, 1)
            hidden = torch.addcmul(shift, hidden, 1 + scale)
        hidden = self.second(F.silu(hidden))
        return features + hidden if self.residual else hidden


class UNet(nn.Module):
    """Images to `widths[0]` features. With `residual` blocks it is DRUNet, the generator of DoseNet."""

    def __init__(self, inputs: int, gates: int, widths: Sequence[int], residual: bool) -> None:
        super().__init__()
        self.stem = convolution(inputs, widths[0])
        self.encoder = nn.ModuleList(_Block(width, gates, residual) for width in widths)
        self.down = nn.ModuleList(convolution(a, b, 2, 2, gain=0.7) for a, b in pairwise(widths))
        self.up = nn.ModuleList(convolution(b, a, 1, gain=0.5) for a, b in pairwise(widths))
        self.decoder = nn.ModuleList(_Block(width, gates, residual) for width in widths[:-1])

    def forward(self, images: Tensor, gates: Tensor) -> Tensor:
        skips = [self.encoder[0](self.stem(images), gates)]
        for down, block in zip(self.down, list(self.encoder)[1:], strict=True):
            skips.append(block(down(skips[-1]), gates))
        features = skips.pop()
        for up, block in zip(reversed(self.up), reversed(self.decoder), strict=True):
            features = block(skips.pop() + F.interpolate(up(features), scale_factor=2.0, mode="trilinear"), gates)
        return F.silu(features)


class Encoder(nn.Module):
    """Strided convolutions, global average pooling and one linear layer: the paper's D and E."""

    def __init__(self, inputs: int, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(convolution(a, b, 3, 2) for a, b in pairwise((inputs, *widths)))
        self.linear = nn.Linear(widths[-1], outputs)

    def forward(self, images: Tensor) -> Tensor:
        for layer in self.convolutions:
            images = F.leaky_relu(layer(images), 0.2)
        return self.linear(images.mean((2, 3, 4))).float()
