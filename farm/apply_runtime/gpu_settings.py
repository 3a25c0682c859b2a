"""Reads the program's settings for a GPU. They decide how exact a kernel must be, and whether a winner can gain."""

import os
from typing import Any

import torch

from farm.core.checks import CheckOptions
from farm.core.settings import flag
from farm.kernels.device import multiplies_in_tf32
from farm.kernels.devices.gpu import miopen_layouts
from farm.kernels.devices.gpu.device import has_tf32
from farm.kernels.recipe import Recipe
from farm.store.database.entry import Entry
from registry import Signature, Target, TensorSpec
from registry.dtypes import HALVES
from registry.signature import CONVOLUTION, PRODUCT
from registry.vendor_search import CUDNN, VendorSearch

_CHANNELS_LAST_BY_RANK = {4: ("NHWC", "NCHW"), 5: ("NDHWC", "NCDHW")}


def check_options_here(case: Signature, target: Target, tolerance_scale: float) -> CheckOptions:
    """Returns the options for a check in this program. They allow the arithmetic that its own default may use."""
    if target.kind == "cpu":
        return CheckOptions(scale=tolerance_scale)
    backends: Any = torch.backends
    matmul, half = backends.cuda.matmul, HALVES.get(case.dtype)
    setting = "conv" if backends.cudnn.conv.fp32_precision == "tf32" else "off"
    return CheckOptions(
        tf32=has_tf32(target)
        and multiplies_in_tf32(case, "all" if matmul.fp32_precision == "tf32" else setting),
        reduced_precision_sums=bool(half and getattr(matmul, f"allow_{half}_reduced_precision_reduction")),
        scale=tolerance_scale,
    )


def other_miopen_layout(entry: Entry, case: Signature, target: Target, overloads: list[str]) -> str | None:
    """Returns the reason if tuning gave MIOpen channels-last tensors, and this program would not.

    That changes the default's kernel for a channels-last case, and the winner's if it converts to that layout.
    """
    if target.kind != "rocm":
        return None
    is_channels_last = any(map(_is_channels_last, case.inputs()))
    # A compiler may choose the layout by itself, as Inductor does.
    may_convert = entry.config.get("layout") == "channels_last" or entry.backend != "eager"
    needed: tuple[str, ...] = ()
    if case.motif == CONVOLUTION and (is_channels_last or may_convert):
        needed = (miopen_layouts.CONVOLUTION_SWITCH,)
    elif "batch_norm.default" in overloads and is_channels_last:
        needed = miopen_layouts.SWITCHES
    if missing := [f"{name}=1" for name in needed if os.environ.get(name) != "1"]:
        return (
            f"it was tuned with channels-last tensors in MIOpen; set {' and '.join(missing)} for this program"
        )
    return None


def _is_channels_last(spec: TensorSpec) -> bool:
    if len(spec.shape) not in _CHANNELS_LAST_BY_RANK:
        return False
    channels_last, contiguous = _CHANNELS_LAST_BY_RANK[len(spec.shape)]
    return spec.has_layout(channels_last) and not spec.has_layout(contiguous)


def unrepeatable_search(recipe: Recipe) -> str | None:
    """Returns the reason if the winner is cuDNN's search, and this program may have chosen a plan without one.

    PyTorch looks a plan up before it reads `benchmark`. So one earlier call, such as a warm-up, prevents the
    search for good, and there is no way to tell whether that has happened.
    """
    search = recipe.program.function
    if isinstance(search, VendorSearch) and search.library == CUDNN and not torch.backends.cudnn.benchmark:
        return (
            "cuDNN keeps the first plan that a process chooses; set torch.backends.cudnn.benchmark = True "
            "before the first convolution, which runs the same search, and tune with --cudnn-benchmark"
        )
    return None


def other_arithmetic(entry: Entry, case: Signature, target: Target) -> str | None:
    """Returns the reason if this program's arithmetic settings differ from those of the tuning.

    The program's default is then another kernel than the one that the winner beat.
    """
    backends: Any = torch.backends
    matmul, is_convolution = backends.cuda.matmul, case.motif == CONVOLUTION
    if case.dtype == "float32" and case.multiplies and has_tf32(target):
        is_on = (backends.cudnn.conv if is_convolution else matmul).fp32_precision == "tf32"
        if is_on != multiplies_in_tf32(case, entry.setting("tf32")):
            wanted = "all" if matmul.fp32_precision == "tf32" else "conv" if is_on else "off"
            return f"this program has TF32 {'on' if is_on else 'off'}; tune with --tf32 {wanted}"
    switches = {}
    if is_convolution:
        switches["cudnn_benchmark"] = backends.cudnn.benchmark
    if case.motif == PRODUCT and (half := HALVES.get(case.dtype)):
        switches["reduced_precision_sums"] = getattr(matmul, f"allow_{half}_reduced_precision_reduction")
    for name, is_on in switches.items():
        if is_on != entry.setting(name):
            return f"this program runs {'with' if is_on else 'without'} what {flag(name)} sets; tune likewise"
    return None
