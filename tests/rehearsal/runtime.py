"""`torch.cuda`, and as much of a Triton driver as its interpreter and Inductor ask for."""

import contextlib
from types import SimpleNamespace

import torch

from tests import rehearsal
from tests.rehearsal import memory

_state = SimpleNamespace(device=0)


def _index(device):
    if isinstance(device, str | torch.device):
        device = torch.device(device).index
    index = _state.device if device is None else device
    if index >= len(rehearsal.visible_gpus()):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return index


def _properties(device=None):
    number = rehearsal.visible_gpus()[_index(device)]
    is_amd = rehearsal.vendor() == "rocm"
    return SimpleNamespace(
        name=f"Rehearsal of {'gfx942' if is_amd else 'sm_90'} on a CPU",
        major=9,
        minor=4 if is_amd else _Marked(0),
        gcnArchName="gfx942_rehearsal:sramecc+:xnack-" if is_amd else "",
        uuid=f"rehearsal-{number}",
        pci_domain_id=0,
        pci_bus_id=0x1A + number,
        pci_device_id=0,
        total_memory=memory.total_bytes(),
        L2_cache_size=1 << 20,
        multi_processor_count=4,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        warp_size=64 if is_amd else 32,
    )


class _Marked(int):
    """Makes the target `sm_90_rehearsal`, for which no real GPU takes a winner or a cached kernel."""

    def __format__(self, spec):
        return f"{int(self)}_rehearsal"


def _set_device(device):
    _state.device = _index(device)


class _OnDevice(contextlib.AbstractContextManager):
    def __init__(self, device):
        self._device = device

    def __enter__(self):
        self._before = _state.device
        _set_device(self._device)

    def __exit__(self, *_):
        _set_device(self._before)


def _raw_stream(index):
    if index != _state.device:
        raise RuntimeError(f"CUDA error: the stream of device {index} was used on device {_state.device}")
    return 0


def install():
    is_amd = rehearsal.vendor() == "rocm"
    torch.version.hip, torch.version.cuda = ("7.1.rehearsal", None) if is_amd else (None, "13.0")
    functions = {
        "device": _OnDevice,
        "_DeviceGuard": _OnDevice,
        "is_available": lambda: bool(rehearsal.visible_gpus()),
        "device_count": lambda: len(rehearsal.visible_gpus()),
        "current_device": lambda: _state.device,
        "set_device": _set_device,
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties(device).name,
        "get_device_capability": lambda device=None: (9, 4 if is_amd else 0),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        # Dynamo wants a function of its own for each name.
        **{name: lambda *_: None for name in ("_lazy_init", "set_rng_state")},
    }
    vars(torch.cuda).update(functions)
    torch.backends.cudnn.version = lambda: 1
    torch._C._cuda_getCurrentRawStream = _raw_stream
    torch._C._dynamo.guards._empty_strided_cuda = lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device="cuda"
    )


def install_triton_driver():
    from triton import language
    from triton.backends.compiler import GPUTarget
    from triton.language.extra import libdevice
    from triton.runtime import driver

    for name in ("exp", "log", "sqrt", "rsqrt", "erf"):  # the interpreter has no libdevice
        setattr(libdevice, name, lambda x, name=name: getattr(language, name)(x))
    target = GPUTarget("hip", "gfx942", 64) if rehearsal.vendor() == "rocm" else GPUTarget("cuda", 90, 32)
    driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_device_interface=lambda: torch.cuda,
            get_empty_cache_for_benchmark=lambda: None,
            clear_cache=lambda cache: None,
        )
    )
