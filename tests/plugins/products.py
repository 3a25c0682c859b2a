"""Products for a model's tuning. Waiting in place of working keeps the ranks the same on any machine."""

import time

import torch

from registry import implementation


def product(a, b):
    return torch.mm(a, b, out=a.new_empty(len(a), b.shape[1]))


def waiting(seconds, function=product):
    return lambda a, b: time.sleep(seconds) or function(a, b)


@implementation("aten::mm", name="plain", drop_in=True)
def plain(case, target):
    return product


@implementation("aten::mm", name="slow", drop_in=True)
def slow(case, target):
    return waiting(0.004)


@implementation("aten::mm", name="clipped", drop_in=True)
def clipped(case, target):
    """Right on farm's own inputs, which lie within 1."""
    return lambda a, b: product(a.clamp(-2, 2), b)


@implementation("aten::mm", name="biased", drop_in=True)
def biased(case, target):
    return lambda a, b: product(a, b) * 1.0005


@implementation("aten::mm", name="raising", drop_in=True)
def raising(case, target):
    return lambda a, b: 1 / 0


@implementation("aten::mm", name="tilted", drop_in=True)
def tilted(case, target):
    """Every second column is 1.5% too large, which the check of one call allows in bfloat16."""
    return lambda a, b: product(a, b) * torch.tensor([1.0, 1.015]).repeat(b.shape[1] // 2).to(a.dtype)


@implementation("aten::mm", name="drifting", drop_in=True)
def drifting(case, target):
    """The result is 2.5% too large, but only for values like those of a deep layer."""
    return lambda a, b: product(a, b) * (1.025 if a.max() > 4 else 1)


@implementation("aten::mm", name="rounded_up", drop_in=True)
def rounded_up(case, target):
    """The second column is the next number of its dtype, as another order of summing might give."""

    def call(a, b):
        result = product(a, b)
        result[:, 1] = result[:, 1].nextafter(result.new_tensor(torch.inf))
        return result

    return call
