"""Convolutions and batch normalization, as cuDNN and MIOpen behave under PyTorch.

A process keeps the first algorithm that it chose for a problem, searched or not. MIOpen also writes its choice to
its user databases, and takes it from there. An algorithm that was not searched for takes longer. MIOpen compiles a
kernel that it does not find in its kernel cache, where it looks by the problem alone.
"""

import os
import time
from pathlib import Path

import torch

from tests import rehearsal
from tests.rehearsal.tensors import KERNELS

UNSEARCHED_SECONDS = 0.01
SEARCHED_SOLVER = "ConvRehearsalSearched"
RESERVE_BYTES = 16

aten = torch.ops.aten
_is_searched = {}


def _miopen_compiles(key):
    """Writes the kernel as a file that holds the id of the process which compiled it."""
    if folder := os.environ.get("MIOPEN_CUSTOM_CACHE_DIR"):
        binary = Path(folder, f"{key}.o")
        if not binary.exists():
            binary.parent.mkdir(parents=True, exist_ok=True)
            binary.write_text(str(os.getpid()))


def _miopen_finds(key, benchmark):
    _miopen_compiles(key)
    folder = Path(os.environ["MIOPEN_USER_DB_PATH"])
    stem = f"gfx942130.HIP.{os.environ.get('FARM_REHEARSAL_BUILD', 'rehearsal')}"
    find, perf = folder / f"{stem}.ufdb.txt", folder / f"{stem}.udb.txt"
    known = dict(line.split("=") for line in find.read_text().splitlines()) if find.exists() else {}
    if key not in known:
        searches = benchmark and "MIOPEN_FIND_ENFORCE" in os.environ
        known[key] = (
            f"{SEARCHED_SOLVER}:0.01,0,AlgoImplicitGEMM;" * searches + "ConvRehearsal:0.5,0,AlgoDirect"
        )
        folder.mkdir(parents=True, exist_ok=True)
        find.write_text("".join(f"{each}={values}\n" for each, values in known.items()))
        find.with_suffix(".txt.time").write_text(str(time.time_ns()))
        if searches:
            with perf.open("a") as stream:
                print(f"{key.replace('-', 'x')}={SEARCHED_SOLVER}:{os.getpid()},64", file=stream)
    return known[key].startswith(SEARCHED_SOLVER)


def _choose_algorithm(direction, x, w, geometry):
    if x.dtype == torch.float64:
        return
    numbers = (*x.shape, *x.stride(), *w.shape, *geometry[0], *geometry[1], *geometry[2])
    key = "-".join([*map(str, numbers), str(x.dtype).removeprefix("torch."), direction])
    is_enabled, benchmark = torch.backends.cudnn.enabled, torch.backends.cudnn.benchmark
    if is_enabled and key not in _is_searched:
        _is_searched[key] = _miopen_finds(key, benchmark) if rehearsal.vendor() == "rocm" else benchmark
    if not (is_enabled and _is_searched[key]):
        time.sleep(UNSEARCHED_SECONDS)


def _widened(*tensors):
    """A GPU sums 16-bit terms in float32."""
    return [each if each is None or each.element_size() != 2 else each.float() for each in tensors]


def _convolution(x, w, bias, *settings):
    _choose_algorithm("F", x, w, settings)
    return torch.convolution(*_widened(x, w, bias), *settings[:6]).to(x.dtype)


def _convolution_backward(dy, x, w, bias_shape, *settings):
    for direction, is_wanted in zip("BW", settings[-1], strict=False):
        if is_wanted:
            _choose_algorithm(direction, x, w, settings)
    gradients = aten.convolution_backward(*_widened(dy, x, w), bias_shape, *settings)
    return tuple(each if each is None else each.to(dy.dtype) for each in gradients)


def _cudnn_batch_norm(*arguments):
    return *torch.native_batch_norm(*arguments), torch.ones(RESERVE_BYTES, dtype=torch.uint8)


def _batch_norm_backward(x, dy, scale, running_mean, running_var, mean, rstd, eps, reserve=None):
    if reserve is not None and int(reserve.sum()) != RESERVE_BYTES:
        raise RuntimeError("cuDNN error: the reserve space is not that of a forward pass")
    return aten.native_batch_norm_backward(dy, x, scale, None, None, mean, rstd, True, eps, [True] * 3)


def _choose_batch_norm(*arguments):
    *arguments, is_enabled = arguments
    reserve = torch.empty(0, dtype=torch.uint8)
    if not is_enabled or arguments[0].dim() < 3:
        return *torch.native_batch_norm(*arguments), reserve, 0
    if rehearsal.vendor() == "rocm":
        return *torch.native_batch_norm(*arguments), reserve, 2
    return *_cudnn_batch_norm(*arguments), 1


def _in_float32(op, statistics=0):
    """For kernels that a CPU lacks in 16 bits, or whose last outputs a GPU keeps in float32."""

    def kernel(first, *rest):
        wide = (_widened(each)[0] if isinstance(each, torch.Tensor) else each for each in (first, *rest))
        if isinstance(outputs := op(*wide), torch.Tensor):
            return outputs.to(first.dtype)
        main, kept = outputs[: len(outputs) - statistics], outputs[len(outputs) - statistics :]
        return *(each if each is None else each.to(first.dtype) for each in main), *kept

    return kernel


def _rms_norm(x, shape, weight, eps):
    mean_square = x.square().mean(list(range(-len(shape), 0)), keepdim=True)
    rstd = (mean_square + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return x * rstd * (1 if weight is None else weight), rstd


def _rms_norm_backward(dy, x, shape, rstd, weight, wanted):
    normed = x * rstd.reshape(*x.shape[: -len(shape)], *[1] * len(shape))
    scaled = dy * (1 if weight is None else weight)
    along = (scaled * normed).mean(list(range(-len(shape), 0)), keepdim=True)
    dx = (scaled - normed * along) * rstd.reshape(along.shape)
    return dx, (dy * normed).reshape(-1, *shape).sum(0) if wanted[1] else None


def install():
    KERNELS.update(
        native_layer_norm=_in_float32(aten.native_layer_norm, statistics=2),
        native_layer_norm_backward=_in_float32(aten.native_layer_norm_backward),
        _fused_rms_norm=_in_float32(_rms_norm, statistics=1),
        _fused_rms_norm_backward=_in_float32(_rms_norm_backward),
        avg_pool3d=_in_float32(aten.avg_pool3d),
        avg_pool3d_backward=_in_float32(aten.avg_pool3d_backward),
        _convolution=_convolution,
        convolution_backward=_convolution_backward,
        _batch_norm_impl_index=_choose_batch_norm,
    )
    KERNELS["remainder.Tensor"] = (
        torch.remainder
    )  # a number reaches Python unwrapped, which the overload refuses
    if rehearsal.vendor() == "rocm":
        KERNELS.update(
            miopen_batch_norm=torch.native_batch_norm, miopen_batch_norm_backward=_batch_norm_backward
        )
    else:
        KERNELS.update(cudnn_batch_norm=_cudnn_batch_norm, cudnn_batch_norm_backward=_batch_norm_backward)
