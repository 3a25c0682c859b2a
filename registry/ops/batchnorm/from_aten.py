"""The vendors' batch norm gradients as `bnorm` cases, which run the same kernel on a GPU and ATen's on a CPU."""

from collections.abc import Mapping
from typing import Any

from registry.ops.batchnorm.signature import BatchNorm
from registry.tensors import layout_strides, logical_layout

VENDOR_GRADIENTS = ("aten::cudnn_batch_norm_backward", "aten::miopen_batch_norm_backward")


def from_aten(name: str, arguments: Mapping[str, Any]) -> list[BatchNorm]:
    if name not in VENDOR_GRADIENTS:
        return []
    x, weight = arguments["input"], arguments["weight"]
    if len(x.shape) not in (3, 4, 5) or x.dtype not in ("float32", "float16", "bfloat16"):
        return []
    plain = logical_layout(len(x.shape))
    layouts = (plain,) if len(x.shape) == 3 else (plain, f"N{plain[2:]}C")
    fitting = [each for each in layouts if x.has_strides(layout_strides(x.shape, each))]
    if not fitting:
        return []
    size = (*x.shape[2:], 1) if len(x.shape) == 3 else x.shape[2:]  # as torch pads it for the vendors
    case = BatchNorm(
        direction="bwd",
        dtype=x.dtype,
        batch=x.shape[0],
        channels=x.shape[1],
        size=size,
        layout="NCHW" if len(x.shape) == 3 else fitting[0],
        spatial=True,
        saved=True,
        narrow_parameters=weight is not None and weight.dtype != "float32",
    )
    return [case]
