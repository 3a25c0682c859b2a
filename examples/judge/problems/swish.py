"""A problem in KernelBench's form. The file of the same name in ../answers/ is an answer to it."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)


def get_inputs():
    return [torch.randn(16, 4096)]


def get_init_inputs():
    return []
