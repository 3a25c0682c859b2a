"""Makes implementations of an adapter. Unlike others, they also run configs that are outside their space."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from farm.kernels.serving._adapter import MOE, PRODUCT, Adapter
from farm.kernels.serving._spaces import SCALE_BLOCK
from registry import Signature, Target, Unsupported
from registry.implementation_record import Config, Implementation, Space
from registry.problems.case import ProblemCase


@dataclass(frozen=True)
class ServingImplementation(Implementation):
    """A ServingImplementation has the keys of the serving engine's files as knobs, and its choice as the default."""

    adapter: Adapter = field(kw_only=True)

    @property
    def default_config(self) -> dict[str, Any]:
        """The default is known only beside the device, where `config_for` gives it."""
        return {}

    def space_for(self, signature: Signature, target: Target) -> Space | None:
        assert isinstance(signature, ProblemCase)
        return None if _refusal(signature) else self.adapter.space(self.op, target.kind, signature)

    def config_for(
        self, signature: Signature, target: Target, config: Config | None = None
    ) -> dict[str, Any]:
        """Returns the config that runs.

        A whole config means what it would mean in a file. Any other changes the serving engine's present choice.
        """
        assert isinstance(signature, ProblemCase)
        if refusal := _refusal(signature):
            raise Unsupported(refusal)
        given = dict(config or {})
        if unknown := given.keys() - self.adapter.knobs(self.op, target.kind):
            raise Unsupported(f"it has no knob {min(unknown)} on {target.kind}")
        return (
            given
            if self.adapter.is_whole(signature, given)
            else self._present_config(signature, target) | given
        )

    def _present_config(self, case: ProblemCase, target: Target) -> dict[str, Any]:
        import torch

        if target.kind != "cpu" and not torch.cuda.is_available():
            raise Unsupported(f"{self.adapter.title}'s own choice for {target} is known only on that GPU")
        return self.adapter.present_config(case)


@functools.cache
def implementations_of(adapter: Adapter) -> tuple[ServingImplementation, ...]:
    """Returns the adapter's implementation of each op."""

    def build(case: ProblemCase, target: Target, /, **config: Any) -> Callable[..., Any]:
        _ = adapter.modules  # A missing serving engine is the first thing to report.
        import triton

        from farm.kernels.triton.steering import force_configs

        if target.kind == "cpu" and not triton.knobs.runtime.interpret:
            raise Unsupported("its Triton kernels need a GPU, or TRITON_INTERPRET=1 to check their answers")
        # This also makes a tile that cannot launch `unsupported`.
        return force_configs(case.analysis.convention.adapted(adapter.build(case, target, config)), {})

    return tuple(
        ServingImplementation(op, adapter.name, "any", 0, _all_values(adapter, op), build, adapter=adapter)
        for op in (MOE, PRODUCT)
    )


def _all_values(adapter: Adapter, op: str) -> Space:
    nvidia, amd = (adapter.space(op, kind) for kind in ("cuda", "rocm"))
    return {knob: tuple(sorted({*nvidia.get(knob, ()), *amd.get(knob, ())})) for knob in {**nvidia, **amd}}


def _refusal(case: ProblemCase) -> str | None:
    """Returns why no serving engine's kernel computes the case, or None if one does."""
    if case.direction != "fwd":
        return "it has no backward pass"
    if case.op == MOE:
        return None
    is_block_fp8 = case.scale == "block" and case.dtype.startswith("float8_e4m3")
    if not is_block_fp8 or case.b_scale or case.b_dtype or case.bias or case.fast_accum:
        return f"it takes only e4m3 factors with --scale block ({SCALE_BLOCK} x {SCALE_BLOCK}), and no bias"
    return "it takes only a row-major a" if case.a_layout != "row" else None
