"""Seeded random inputs for a case."""

import torch
from torch import Tensor

from registry import Signature, TensorSpec
from registry.catalog import op_named


def torch_dtype(name: str) -> torch.dtype:
    return getattr(torch, name)


class Inputs:
    """A case's input tensors. Each is a view of a flat buffer, since strides may leave gaps or overlap."""

    def __init__(self, signature: Signature, device: torch.device, seed: int) -> None:
        self.signature = signature
        self.specs = signature.inputs()
        self._generator = torch.Generator(device).manual_seed(seed)
        self._buffers = [torch.empty(s.extent, dtype=torch_dtype(s.dtype), device=device) for s in self.specs]
        self._originals: list[Tensor] = []
        self.tensors = self._views(self._buffers)
        self.draw()

    def draw(self) -> None:
        """Puts fresh values into the same memory, where a cache keyed by address would not notice them."""
        for spec, buffer in zip(self.specs, self._buffers, strict=True):
            _fill(buffer, spec, self._generator)
        if prepare := op_named(self.signature.op).prepare:
            prepare(self.signature, *self.tensors)
        self._originals.clear()
        self._originals += [buffer.clone() for buffer in self._buffers]

    def restore(self) -> bool:
        """Undoes the updates that the op is allowed to make, and says whether it has any."""
        for spec, buffer, original in zip(self.specs, self._buffers, self._originals, strict=True):
            if spec.mutated:
                buffer.copy_(original)
        return any(spec.mutated for spec in self.specs)

    def first_changed(self) -> str | None:
        """The name of an input that was changed although the op does not say so."""
        for spec, tensor, buffer, original in zip(
            self.specs, self.tensors, self._buffers, self._originals, strict=True
        ):
            reshaped = tensor.shape != spec.shape or tensor.stride() != spec.strides
            if reshaped or not (spec.mutated or same_bits(buffer, original)):
                return spec.name
        return None

    def exact(self) -> list[Tensor]:
        """Copies of the values as they were drawn, with floating ones widened to float64."""
        return [
            tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)
            for tensor in self._views(self._originals)
        ]

    def _views(self, buffers: list[Tensor]) -> list[Tensor]:
        pairs = zip(self.specs, buffers, strict=True)
        # Detached, so that a compiler sees a plain tensor and not a view of its buffer.
        return [buffer.as_strided(spec.shape, spec.strides).detach() for spec, buffer in pairs]


def same_bits(a: Tensor, b: Tensor) -> bool:
    """Equality under which NaN equals itself."""
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[a.element_size()]
    return torch.equal(a.view(bits), b.view(bits))


def _fill(buffer: Tensor, spec: TensorSpec, generator: torch.Generator) -> None:
    low, high = spec.values
    if buffer.dtype == torch.bool:
        buffer.bernoulli_(0.5, generator=generator)
    elif not buffer.is_floating_point():
        buffer.random_(int(low), int(high) + 1, generator=generator)
    elif buffer.element_size() >= 4:
        buffer.uniform_(low, high, generator=generator)
    else:
        # Drawn in 16 bits, values lie on a coarse, lopsided grid on which sums come out too exact.
        buffer.copy_(torch.empty_like(buffer, dtype=torch.float32).uniform_(low, high, generator=generator))
