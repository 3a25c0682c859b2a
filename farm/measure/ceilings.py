"""Measures the most that the device delivers: memory bandwidth, and FLOP/s per dtype."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from farm.kernels.clocks import perf_counter, thread_time
from farm.kernels.device import Device
from farm.kernels.timer import Timer
from registry import Signature
from registry.dtypes import BLAS_FLOATS


class _Effort(NamedTuple):
    """An effort sets the time budgets and the sizes of the probes on one type of device."""

    product_seconds: float
    stream_seconds: float
    stream_bytes: int
    smallest_side: int


# These budgets and the time to fill the buffer add up to about 0.3 s, which is all that a run should lose.
_ON_CPU, _ON_ACCELERATOR = _Effort(0.12, 0.04, 96 << 20, 64), _Effort(0.18, 0.05, 1 << 30, 1024)
_TOUCH_SECONDS = 0.08
_LARGEST_SIDE = 8192
_PRODUCTS: dict[str, Callable[..., Any]] = {**dict.fromkeys(BLAS_FLOATS, torch.mm), "int8": torch._int_mm}

# A kernel may beat a ceiling by these factors. Winograd, sparsity and masks save arithmetic, and caches are
# faster than memory.
_MOST_SAVED_ARITHMETIC, _MOST_CACHE_GAIN = 16, 64
# No device is slower than this, so most times are plausible without a measurement.
_LEAST_FLOPS_PER_S, _LEAST_BYTES_PER_S = 10e9, 2e9

Work = Callable[[int], tuple[Callable[[], Any], float]]
"""A Work function takes a size, and returns a call and its FLOPs. The FLOPs grow with the cube of the size."""


def _effort(place: torch.device) -> _Effort:
    return _ON_CPU if place.type == "cpu" else _ON_ACCELERATOR


def _clock() -> float:
    """Returns the time for budgets.

    On a CPU it leaves out the time that other processes took, because a busy machine would otherwise stop at
    tiny sizes.
    """
    return perf_counter() if torch.cuda.is_initialized() else thread_time()


def implausibility(signature: Signature, seconds: float, device: Device) -> str | None:
    """Returns why the device cannot have done the case's work in that time, or None if it can."""
    flops, size = signature.flops(), signature.bytes()
    if flops > seconds * _MOST_SAVED_ARITHMETIC * _LEAST_FLOPS_PER_S:
        peak = _bounding_peak(device, signature)
        if flops > seconds * _MOST_SAVED_ARITHMETIC * peak:
            return (
                f"implausible: its FLOPs take {flops / peak * 1e6:,.0f} us at the device's measured ceiling"
            )
    if size > seconds * _MOST_CACHE_GAIN * _LEAST_BYTES_PER_S:
        peak = _cached_bandwidth(device)
        if size > seconds * _MOST_CACHE_GAIN * peak:
            return (
                f"implausible: its bytes take {size / peak * 1e6:,.0f} us at the device's measured bandwidth"
            )
    return None


def _bounding_peak(device: Device, signature: Signature) -> float:
    """Returns the ceiling of the fastest arithmetic that the case may use.

    The float32 probe does not reach a GPU's matrix units, which are up to 40 times faster in fp8. So the bfloat16
    probe is used for every dtype that has no probe of its own, and for TF32.
    """
    dtypes = [signature.dtype, "float32"]
    if not _cached_peak(device, signature.dtype) or device.uses_tf32(signature):
        dtypes.append("bfloat16")
    return max(_cached_peak(device, dtype) for dtype in dtypes)


@cache
def _cached_peak(device: Device, dtype: str) -> float:
    return peak_flops(device, [dtype])[dtype] or 0.0


@cache
def _cached_bandwidth(device: Device) -> float:
    return bandwidth(device)["bytes_per_s"]


def peak_flops(device: Device, dtypes: Sequence[str]) -> dict[str, float | None]:
    """Measures the peak FLOP/s of each dtype. The value is None for a dtype that has no matrix product."""
    timer, place = device.timer("warm"), device.torch_device
    works: list[tuple[str, Work]] = [
        (dtype, partial(_product, dtype, place)) for dtype in dtypes if dtype in _PRODUCTS
    ]
    if place.type == "cpu" and "float32" in dtypes:
        works.append(("float32", _convolution))
    peaks = dict.fromkeys(dtypes, 0.0)
    for dtype, work in works:
        peaks[dtype] = max(
            peaks[dtype], _peak_flops(work, timer, place, _effort(place).product_seconds / len(works))
        )
    return {dtype: peak or None for dtype, peak in peaks.items()}


def _product(dtype: str, place: torch.device, side: int) -> tuple[Callable[[], Any], float]:
    # The values are random, because a GPU multiplies constants at a higher clock.
    matrix = torch.empty(side, side, device=place).uniform_(-4, 4).to(getattr(torch, dtype))
    return partial(_PRODUCTS[dtype], matrix, matrix.clone().mT), 2 * side**3


def _convolution(side: int) -> tuple[Callable[[], Any], float]:
    """Returns a convolution, which runs in oneDNN. A float32 product runs in MKL, which reaches only half of
    that rate on an AMD core.
    """
    channels, edge = 64, round((side**3 / 9 / 64**2) ** 0.5) + 2
    image, weights = (
        torch.rand(shape).contiguous(memory_format=torch.channels_last)
        for shape in ((1, channels, edge + 2, edge + 2), (channels, channels, 3, 3))
    )
    return partial(torch.conv2d, image, weights), 2 * weights.numel() * edge**2


def bandwidth(device: Device) -> dict[str, float]:
    """Measures memory bandwidth by negating a buffer in place, which reads and writes each byte once."""
    effort = _effort(device.torch_device)
    elements = min(effort.stream_bytes, device.memory_bytes() // 4) // 4
    buffer = _fill_in_time(torch.empty(elements, dtype=torch.float32, device=device.torch_device))
    seconds = _fastest(buffer.neg_, device.timer("warm"), _clock() + effort.stream_seconds)
    return {"bytes_per_s": 2 * buffer.nbytes / seconds, "buffer_bytes": buffer.nbytes}


def _fill_in_time(buffer: torch.Tensor) -> torch.Tensor:
    """Fills as much of the buffer as time allows, and at least a third, and returns that part.

    The time is limited because a virtual machine maps memory slowly.
    """
    deadline, filled = _clock() + _TOUCH_SECONDS, 0
    for chunk in buffer.chunk(12):
        filled += len(chunk.fill_(1.0))
        if 3 * filled >= len(buffer) and _clock() > deadline:
            break
    return buffer[:filled]


def _peak_flops(work: Work, timer: Timer, torch_device: torch.device, seconds: float) -> float:
    """Returns the best FLOP/s of the work, or 0 if it cannot run. The size doubles while time remains."""
    deadline = _clock() + seconds
    best, side = 0.0, _effort(torch_device).smallest_side
    while True:
        try:
            call, flops = work(side)
            if torch_device.type != "cpu":  # Each size may load a kernel, which can take a second.
                loading = _clock()
                timer.time(call, 1)
                deadline += _clock() - loading
            once = _fastest(call, timer, 0.0)
        except RuntimeError:
            return best
        # The next size takes 8 times as long, and needs at least two calls.
        last = side >= _LARGEST_SIDE or _clock() + 24 * once > deadline
        if last and _clock() + 2 * once < deadline:
            once = min(once, _fastest(call, timer, deadline))
        best = max(best, flops / once)
        if last:
            return best
        side *= 2


def _fastest(call: Callable[[], Any], timer: Timer, deadline: float) -> float:
    """Returns the shortest time of at least two calls, because interference can only slow a call down."""
    best, calls = math.inf, 0
    while calls < 2 or _clock() + best < deadline:
        best, calls = min(best, timer.time(call, 1)[0]), calls + 1
    return best
