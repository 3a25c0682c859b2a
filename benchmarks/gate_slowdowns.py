"""A plugin for gate.py: the built-in kernels, some made slower by the fractions in $SLOWDOWNS, a JSON object by key."""

import json
import os
from time import perf_counter

from registry import implementation
from registry.implementations import select

SLOWDOWNS = json.loads(os.environ.get("SLOWDOWNS", "{}"))


def build(signature, target):
    _, kernel = select(signature, target, "torch")
    fraction = SLOWDOWNS.get(signature.key, 0.0)

    def slowed(*tensors):
        started = perf_counter()
        result = kernel(*tensors)
        until = started + (perf_counter() - started) * (1 + fraction)
        while perf_counter() < until:
            pass
        return result

    return slowed


for op in ("gemm", "conv", "softmax", "layernorm"):
    implementation(op, name="planted")(build)
