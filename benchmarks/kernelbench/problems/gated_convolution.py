"""This problem in KernelBench's form is a convolution whose channels gate each other, followed by a mean."""

import torch
from torch import nn


class Model(nn.Module):
    """The second half of the convolution's channels gates the first half."""

    def __init__(self, channels):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 2 * channels, 3, padding=1)

    def forward(self, image):
        values, gates = self.convolution(image).chunk(2, dim=1)
        return (values * torch.sigmoid(gates)).mean(dim=3)


def get_inputs():
    return [torch.randn(4, 16, 32, 32)]


def get_init_inputs():
    return [16]
