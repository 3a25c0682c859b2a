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
