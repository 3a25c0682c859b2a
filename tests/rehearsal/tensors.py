"""Tensors whose device is `cuda` and whose memory is the host's. Each op runs its CPU kernel on that memory."""

import ctypes
import functools
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.rehearsal import streams

KERNELS = {"bitwise_and.Tensor": torch.bitwise_and}  # the overload refuses the number that it was given
"""By op, what runs in place of its CPU kernel. It takes and returns CPU tensors."""

_DLPACK_DEVICES = {"cpu": 1, "cuda": 2}
_DEVICE_OFFSET = 8  # in a DLTensor, after the pointer to the data
_CUDA, _META = 1, 14  # in c10::DeviceType
_CPU_KEY = torch.DispatchKeySet(torch._C.DispatchKey.CPU)
_METADATA_ONLY = ("as_strided", "view", "_reshape_alias", "unfold", "set_", "is_set_to")
_TAKES_CPU_OPERANDS = ("copy_", "index", "index_put_", "_index_put_impl_")
_FLUSH_BYTES = 256 << 20

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_generators = {}
_library = torch.library.Library("aten", "IMPL")


def alias(tensor, device):
    """The same memory, said to be on another device."""
    capsule = torch._C._to_dlpack(tensor)
    place = (ctypes.c_int32 * 2).from_address(_pointer_of(capsule, b"dltensor") + _DEVICE_OFFSET)
    place[:] = _DLPACK_DEVICES[device.type], device.index or 0
    return torch._C._from_dlpack(capsule)


def _device_of(name, leaves):
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    devices = {each.device for each in tensors if each.is_cuda or each.dim()}
    if len(devices) > 1 and name not in _TAKES_CPU_OPERANDS:
        raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found {devices}")
    if any(isinstance(each, torch._C.Generator) and each._cdata not in _generators for each in leaves):
        raise RuntimeError(f"{name}: expected a 'cuda' device type for generator but found 'cpu'")
    stated = (each for each in (*leaves, *devices) if isinstance(each, torch.device) and each.type == "cuda")
    device = next(stated, torch.device("cuda"))
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


@functools.cache
def _overload(qualified):
    name, _, overload = qualified.partition(".")
    return name, getattr(getattr(torch.ops.aten, name), overload or "default")


def _run(qualified, *args, **kwargs):
    name, op = _overload(qualified)
    if name in _METADATA_ONLY:
        return op.redispatch(_CPU_KEY, *args, **kwargs)
    if name == "zero_" and args[0].dtype == torch.int32 and args[0].nbytes >= _FLUSH_BYTES:
        return args[0]  # flushing a cache that is not there would take most of the time
    device = _device_of(name, tree_leaves((args, kwargs)))
    originals, resizable = {}, []

    def on_host(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not value.is_cuda:
            originals[id(value)] = value, value
            return value
        host = alias(value, torch.device("cpu"))
        if name == "resize_" or not value.numel():
            resizable.append((value, host := host.clone()))
        originals[id(host)] = value, host
        return host

    places = tuple(value.device.type for value in args if isinstance(value, torch.Tensor))
    args, kwargs = tree_map_only((torch.Tensor, torch.device), on_host, (args, kwargs))
    result = streams.launch(name, KERNELS.get(qualified, op), args, kwargs, places)
    for tensor, host in resizable:
        if host.shape != tensor.shape:
            tensor.data = alias(host, tensor.device)
    return tree_map_only(
        torch.Tensor,
        lambda each: originals[id(each)][0] if id(each) in originals else alias(each, device),
        result,
    )


def _with_index(value):
    is_bare = isinstance(value, str | torch.device) and str(value) == "cuda"
    return torch.device("cuda", torch.cuda.current_device()) if is_bare else value


def _generator_class():
    class Anything(type):
        def __instancecheck__(cls, value):
            return isinstance(value, torch._C.Generator)

    class Generator(metaclass=Anything):
        def __new__(cls, device="cpu"):
            generator = torch._C.Generator()
            if torch.device(device).type == "cuda":
                _generators[generator._cdata] = generator
            return generator

    return Generator


def install():
    # torch asks a guard to switch devices before most calls. That of `meta` has nothing to switch.
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    guards = (ctypes.c_void_p * (_META + 1)).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    guards[_CUDA] = guards[_META]
    torch.Generator = _generator_class()
    # Given no index, these would ask that guard for the current device.
    to = torch.Tensor.to
    torch.Tensor.cuda = lambda self, device=None: to(self, device or f"cuda:{torch.cuda.current_device()}")
    torch.Tensor.to = lambda self, *args, **kwargs: to(self, *map(_with_index, args), **kwargs)
    on_cpu = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    names = {name.removeprefix("aten::") for name in on_cpu if name.startswith("aten::")}
    with warnings.catch_warnings(action="ignore"):  # a CUDA build has kernels to replace
        for name in names | KERNELS.keys() | {"copy_"}:
            # Not through `Library.impl`, which would then refuse the kernels of farm.apply.
            _library.m.impl(name, "CUDA", functools.partial(_run, name), False)
