"""This answer is wrong, since it lets the wrong half of the channels gate the other."""

from torch import nn


class ModelNew(nn.Module):
    """Its output has the right shape and the right scale."""

    def __init__(self, channels):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 2 * channels, 3, padding=1)

    def forward(self, image):
        return nn.functional.glu(self.convolution(image).roll(image.shape[1], dims=1), dim=1).mean(dim=3)
