"""Makes random inputs valid: what a forward pass would have saved, and values away from where an op jumps."""

import re

from registry.ops.aten import attention
from registry.ops.aten.families import Arguments
from registry.ops.aten.signature import Aten
from registry.tensors import Tensor, store_values

_STEPPED = re.compile(
    r"eq|ne|[lg][te]|(greater|less)(_equal)?|not_equal|floor_divide|remainder|fmod|round|threshold|histc"
    r"|(threshold|hardtanh|hardswish|hardsigmoid|softshrink)_backward|hardshrink(_backward)?"
)
_STEPS_PER_UNIT = 16
_EPSILON = 1e-5


def prepare(case: Aten, *inputs: Tensor) -> None:
    """Changes random inputs in place so that they are valid for the op."""
    name, arguments = case.analysis.overload.name, case.analysis.named(inputs)
    if attention.is_attention(case.analysis.overload):
        _attention(arguments)
    elif name.endswith("norm_backward"):
        _statistics(arguments)
    elif name.endswith("softmax_backward_data"):
        logits = arguments["output"].double() * 4
        normalise = logits.log_softmax if "log_" in name else logits.softmax
        store_values(arguments["output"], normalise(arguments["dim"]))
    elif "max_pool" in name and name.endswith("_backward"):
        store_values(arguments["indices"], _pooled_indices(name, arguments))
    elif _STEPPED.fullmatch(name) or arguments.get("rounding_mode"):
        # Next to a jump, rounding decides the side. Odd multiples of 1/32 are exact in every format, never
        # equal a usual threshold such as 0.5, and sometimes make two tensors equal.
        for spec, tensor in zip(case.inputs(), inputs, strict=True):
            if tensor.is_floating_point() and not spec.name.startswith("grad"):
                store_values(tensor, ((tensor.double() * _STEPS_PER_UNIT).floor() + 0.5) / _STEPS_PER_UNIT)


def _attention(arguments: Arguments) -> None:
    mask = attention.mask_of(arguments)
    if mask is not None and not mask.is_floating_point():
        mask[..., 0].fill_(True)  # Kernels disagree on a query that may attend to nothing.
    if "logsumexp" in arguments:
        out, logsumexp = attention.forward(arguments)
        store_values(arguments["out"], out)
        store_values(arguments["logsumexp"][:, :, : out.shape[2]], logsumexp)  # One kernel pads the length.


def _statistics(arguments: Arguments) -> None:
    x = arguments["input"].double()
    if "save_mean" in arguments:
        rows = x.transpose(0, 1).flatten(1)
        mean, rstd = arguments["save_mean"], arguments["save_invstd"]
    else:
        mean, rstd = arguments.get("mean"), arguments["rstd"]
        rows = x.reshape(rstd.numel(), -1)
    if mean is not None:
        store_values(mean, rows.mean(1))
        rows = rows - rows.mean(1, keepdim=True)
    if rstd is not None:
        store_values(rstd, (rows.square().mean(1) + arguments.get("eps", _EPSILON)).rsqrt())


def _pooled_indices(name: str, arguments: Arguments) -> Tensor:
    import torch

    forward, x = getattr(torch.ops.aten, name.removesuffix("_backward")), arguments["self"].float()
    if name.startswith("adaptive"):
        return forward(x, arguments["indices"].shape[-3 if "3d" in name else -2 :])[1]
    names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    return forward(x, *(arguments[name] for name in names))[1]
