"""This answer is right, but it leaves the work to PyTorch, so its own share is 0."""

import torch


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.silu(x)
