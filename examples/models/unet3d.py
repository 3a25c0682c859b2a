"""A 3D U-Net with four levels, for segmenting volumes."""

from itertools import pairwise

import torch
from torch import Tensor, nn

WIDTHS = (32, 64, 128, 256)


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        conv = nn.Conv3d(channels, outputs, 3, padding=1, bias=False)
        layers += [conv, nn.GroupNorm(8, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet3d(nn.Module):
    def __init__(self, classes: int = 3) -> None:
        super().__init__()
        steps = list(pairwise(WIDTHS))
        self.stem = double_conv(1, WIDTHS[0])
        self.down = nn.ModuleList(nn.Sequential(nn.MaxPool3d(2), double_conv(*step)) for step in steps)
        self.up = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for narrow, wide in steps[::-1])
        self.merge = nn.ModuleList(double_conv(2 * narrow, narrow) for narrow, _ in steps[::-1])
        self.head = nn.Conv3d(WIDTHS[0], classes, 1)

    def forward(self, volume: Tensor) -> Tensor:
        x, skips = self.stem(volume), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def unet3d(batch: int = 1, side: int = 64) -> tuple[nn.Module, tuple[Tensor, ...]]:
    return UNet3d(), (torch.randn(batch, 1, side, side, side),)
