"""MobileNetV2 at width 1."""

import torch
from torch import Tensor, nn

# Expansion, output channels, blocks, and the stride of the first block.
STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True)]


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = unit(inputs, wide) if expansion > 1 else []
        linear_projection = unit(wide, outputs)[:-1]
        self.branch = nn.Sequential(*expand, *unit(wide, wide, 3, stride, groups=wide), *linear_projection)
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x) if self.residual else self.branch(x)


def mobilenet_v2(batch: int = 8, side: int = 224) -> tuple[nn.Module, tuple[Tensor, ...]]:
    layers, channels = unit(3, 32, 3, 2), 32
    for expansion, outputs, blocks, stride in STAGES:
        for block in range(blocks):
            layers.append(InvertedResidual(channels, outputs, expansion, 1 if block else stride))
            channels = outputs
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *unit(channels, 1280), *head), (torch.randn(batch, 3, side, side),)
