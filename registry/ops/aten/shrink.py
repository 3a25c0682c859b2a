"""Lowers the batch of the ops in which it is certain which dimension that is."""

import re

from registry.errors import ParseError
from registry.ops.aten import families
from registry.ops.aten.notation import operand
from registry.ops.aten.signature import Aten, aten_case


def shrink(case: Aten, max_batch: int) -> Aten:
    overload, arguments = case.bound()
    batched = {name: arguments[name] for name in overload.family.batched.split() if arguments.get(name)}
    rank = max((len(each.shape) for each in batched.values()), default=0)
    # Pooling, convolution and attention also take inputs without a batch.
    spatial = re.search(r"([123])d", overload.name)
    if rank < (int(spatial[1]) + 2 if spatial else 4 if "query" in batched else 2):
        return case
    broadcast = ("attn_mask", "attn_bias", *["self"] * (overload.family is families.BATCHED_PRODUCT))
    smaller = dict(arguments)
    for name, tensor in batched.items():
        if name not in broadcast or len(tensor.shape) == rank:
            smaller[name] = operand(
                tensor.dtype, (min(tensor.shape[0], max_batch), *tensor.shape[1:]), tensor.strides
            )
    if "N" in smaller:
        smaller["N"] = min(smaller["N"], max_batch)
    # Batch norm cannot train on one value per channel.
    if arguments.get("training") and smaller["input"].elements == smaller["input"].shape[1]:
        return shrink(case, 2) if max_batch < 2 else case
    try:
        return aten_case(overload.name, smaller)
    except ParseError:
        return case
