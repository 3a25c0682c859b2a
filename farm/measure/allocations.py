"""Puts guard zones around the tensors that a kernel allocates during an untimed call."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from farm.core.checks import Mismatch
from farm.core.torch_internals import tree_leaves
from farm.kernels.guard_zones import VARIANTS, GuardedMemory, Poison
from registry import TensorSpec
from registry.dispatch_mode import LightDispatchMode
from registry.torch_internals import has_computed_kernel, schema_of

_UNWRITTEN = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_WRITTEN = {"clone", "_to_copy"} | {
    form.format(name) for name in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}")
}
_PYTORCH_NAMESPACES = {
    "aten",
    "prim",
    "prims",
    "profiler",
    "inductor",
    "mkl",
    "mkldnn",
    "onednn",
    "quantized",
}
_MOST_GUARDED = 512  # A loop that allocates in each step would otherwise be slow.
_MOST_POISONED_BYTES = 1 << 26  # The pages of a larger workspace may never be meant to be touched.
_BYTES_BETWEEN_SWEEPS = 1 << 24

_guarded_storages: weakref.WeakSet[Any] = weakref.WeakSet()


class _Allocation(NamedTuple):
    """An Allocation is one tensor that the kernel asked for."""

    memory: GuardedMemory
    description: str
    storage: weakref.ref[Any]


class GuardedAllocations(LightDispatchMode):
    """This mode moves each new tensor between guard zones, and poisons those that start without values.

    A dispatch mode also sees what a C++ extension or a backward pass allocates, which a function mode does not.
    """

    supports_higher_order_operators = True

    def __init__(self, poison: Poison) -> None:
        super().__init__()
        self._poison, self._is_watching = poison, False
        self._allocations: list[_Allocation] = []
        self._count = self._unswept_bytes = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Lets a kernel's own `torch.compile` work as it does without the mode."""
        return True

    def run(self, call: Callable[[], Any]) -> Any:
        """Makes the call with the mode active, and returns its result."""
        self._is_watching = True
        try:
            with self:
                return call()
        finally:
            self._is_watching = False

    def check(self, specs: Sequence[TensorSpec], outputs: Sequence[Any]) -> None:
        """Raises `Mismatch` if the call wrote outside a tensor. One that is an output goes by the output's name."""
        names = {
            output.untyped_storage().data_ptr(): spec.name
            for spec, output in zip(specs, outputs, strict=False)
            if isinstance(output, Tensor)
        }
        self._wait_for_devices()
        allocations, self._allocations = self._allocations, []
        for memory, description, _ in allocations:
            if message := memory.describe_stray_write(names.get(memory.address, description)):
                raise Mismatch(message)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._is_watching or not hasattr(func, "overloadpacket"):
            return func(*args, **kwargs)
        namespace, _, name = schema_of(func).name.partition("::")
        if namespace not in _PYTORCH_NAMESPACES:
            return self._run_custom_op(func, args, kwargs)
        if name == "resize_":
            _make_room(args[0], math.prod(args[1]))
        is_new = (name in _UNWRITTEN or name in _WRITTEN) and "out" not in kwargs
        if is_new and self._count < _MOST_GUARDED:
            return self._allocate(name, func, args, kwargs)
        return func(*args, **kwargs)

    def _run_custom_op(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Keeps the mode active inside the op, since that is where a kernel that is wrapped as an op allocates."""
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        key = "CUDA" if any(tensor.is_cuda for tensor in tensors) else "CPU"
        if not (tensors and all(map(_is_plain, tensors)) and has_computed_kernel(func.name(), key)):
            return func(*args, **kwargs)
        with self:
            return func.redispatch(torch.DispatchKeySet(getattr(torch.DispatchKey, key)), *args, **kwargs)

    def _allocate(self, op: str, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Runs the op, and returns a tensor like its result that lies between guard zones."""
        tensor: Tensor = func(*args, **kwargs)
        if not _can_move(tensor, kwargs):
            return tensor
        dtype, shape, strides, device = tensor.dtype, tensor.shape, tensor.stride(), tensor.device
        elements = tensor.untyped_storage().nbytes() // dtype.itemsize
        if op in _UNWRITTEN:
            del tensor  # This frees its memory before the new memory is allocated.
        self._sweep(elements * dtype.itemsize)
        # The inputs have the first half of the variants.
        variant = VARIANTS // 2 + self._count % (VARIANTS // 2)
        memory = GuardedMemory(elements, dtype, device, variant)
        memory.poison_zones(self._poison)
        moved = memory.new_tensor()
        if op in _WRITTEN:
            memory.inside.copy_(tensor.as_strided((elements,), (1,)).view(memory.inside.dtype))
        elif moved.nbytes <= _MOST_POISONED_BYTES:
            memory.fill(memory.inside, self._poison)
        description = f"a {str(dtype).removeprefix('torch.')}{list(shape)} that it allocated with {op}"
        self._allocations.append(_Allocation(memory, description, weakref.ref(moved.untyped_storage())))
        _guarded_storages.add(moved.untyped_storage())
        self._count += 1
        return moved.set_(moved.untyped_storage(), 0, shape, strides)

    def _sweep(self, new_bytes: int) -> None:
        """Frees the memory that the kernel has dropped and not overrun, so that the call needs no more than usual."""
        self._unswept_bytes += new_bytes
        if self._unswept_bytes >= _BYTES_BETWEEN_SWEEPS:
            self._unswept_bytes = new_bytes
            self._wait_for_devices()
            self._allocations = [
                allocation
                for allocation in self._allocations
                if allocation.storage() is not None or allocation.memory.describe_stray_write("")
            ]

    def _wait_for_devices(self) -> None:
        """The kernel may have used another stream than the one that reads the zones."""
        for device in {allocation.memory.inside.device for allocation in self._allocations}:
            if device.type == "cuda":
                torch.cuda.synchronize(device)


def _make_room(tensor: Tensor, elements: int) -> None:
    """Moves a guarded tensor that must grow to ordinary memory. It may be a workspace from an earlier case."""
    if _is_plain(tensor) and (storage := tensor.untyped_storage()) in _guarded_storages:
        offset = tensor.storage_offset()
        if (offset + elements) * tensor.itemsize > storage.nbytes():
            tensor.set_(storage.clone(), offset, tensor.shape, tensor.stride())


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and (tensor.is_cpu or tensor.is_cuda)
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def _can_move(tensor: Tensor, kwargs: dict[str, Any]) -> bool:
    """An empty tensor is there to be resized. During a graph's capture, the zones would not be filled."""
    if not _is_plain(tensor) or not tensor.numel() or tensor.storage_offset():
        return False
    if kwargs.get("pin_memory") or kwargs.get("non_blocking"):
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
