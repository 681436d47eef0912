"""Prints the seconds of one fp32 pass at 128³ of a cascade U-Net of the OpenKBP winner's size, with random weights."""

import time
from itertools import pairwise

import torch
from torch import nn


def layer(inputs, outputs, stride=1):
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, 3, stride, 1), nn.InstanceNorm3d(outputs, affine=True), nn.ReLU(True)
    )


class UNet(nn.Module):
    def __init__(self, inputs, widths):
        super().__init__()
        steps = enumerate(pairwise((inputs, *widths)))
        self.down = nn.ModuleList(nn.Sequential(layer(a, b, 2 if i else 1), layer(b, b)) for i, (a, b) in steps)
        self.up = nn.ModuleList(layer(b, a) for a, b in pairwise(widths))
        self.merge = nn.ModuleList(
            nn.Sequential(layer(2 * a, a), *([layer(a, a)] if i else [])) for i, a in enumerate(widths[:-1])
        )

    def forward(self, features):
        skips = [features := down(features) for down in self.down]
        for up, merge, skip in reversed(list(zip(self.up, self.merge, skips, strict=False))):
            doubled = nn.functional.interpolate(features, scale_factor=2.0, mode="trilinear")
            features = merge(torch.cat([up(doubled), skip], 1))
        return features


first, second, head = UNet(9, (16, 32, 64, 128, 256)), UNet(25, (32, 64, 128, 256, 512)), nn.Conv3d(32, 1, 1)
with torch.inference_mode():
    for size in (32, 128):
        images, start = torch.rand(1, 9, size, size, size), time.perf_counter()
        head(second(torch.cat([first(images), images], 1)))
print(time.perf_counter() - start, sum(p.numel() for net in (first, second, head) for p in net.parameters()))
