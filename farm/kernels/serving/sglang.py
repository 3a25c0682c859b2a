"""Calls SGLang's fused MoE and its block-fp8 product."""

import contextlib
import inspect
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from farm.core.serving import DOWN_PREFIX, down_knobs, entry_for, nearest_count
from farm.kernels.serving._adapter import MOE, Adapter
from farm.kernels.serving._calling import BLOCK_SHAPE, MOE_SCALES, moe_options, replaced, routes, unpadded
from farm.kernels.serving._sglang_process import (
    CACHE_VARIABLES,
    PRIVATE_NAMES,
    as_if_on,
    prepare_without_server,
)
from farm.kernels.serving._spaces import AMD, AMD_ONLY, NVIDIA, SCALE_BLOCK, TILES, within_scale_block
from registry import Target, Unsupported
from registry.implementation_record import Config, Space
from registry.problems.case import ProblemCase
from registry.tensors import Tensor

_AMD = {**{knob: AMD[knob] for knob in NVIDIA}, "BLOCK_SIZE_K": (32, 64, 128, 256), "waves_per_eu": (0,)}
_HOPPER_ONLY = ("SPLIT_K", "SWAP_AB")


class Sglang(Adapter):
    """This adapter forces a config for the length of each call. The default is forced too, so it pays the same."""

    name, title, tested_versions = "sglang", "SGLang", ("1.0.1",)
    private_names, product_kernel = PRIVATE_NAMES, "_w8a8_block_fp8_matmul"
    moe_loader = "loader"
    variables = {"SGLANG_MOE_PADDING": "0"}  # The experts of a case have no padding.  # noqa: RUF012

    def load(self) -> SimpleNamespace:
        unset = [name for name in CACHE_VARIABLES if name not in os.environ]
        try:
            modules = super().load()
        finally:
            for name in unset:
                os.environ.pop(name, None)
        keywords = ("inplace", "filter_expert", "use_fp8_w8a8", "use_int4_w4a16", "per_channel_quant")
        try:
            inspect.signature(modules.moe.fused_experts_impl).bind(
                *range(5), **dict.fromkeys((*keywords, "block_shape", *MOE_SCALES))
            )
            inspect.signature(modules.moe_package.override_config).bind({}, {})
            prepare_without_server(modules)
        except (AttributeError, TypeError, ValueError) as error:
            raise self.misfit(str(error)) from None
        return modules

    def space(self, op: str, kind: str, case: ProblemCase | None = None) -> Space:
        space = dict(_AMD if kind == "rocm" else NVIDIA)
        if op != MOE:
            return space | {"BLOCK_SIZE_K": (SCALE_BLOCK,)} if kind == "rocm" else within_scale_block(space)
        quantization = case.quantization if case else None
        if case and quantization == "fp8_block":
            dividing = tuple(k for k in space["BLOCK_SIZE_K"] if case.group_size % k == 0)
            space["BLOCK_SIZE_K"] = dividing or (case.group_size,)
        space |= down_knobs(space)
        if kind == "cuda" and quantization != "int4":
            space[f"{DOWN_PREFIX}USE_TMA"] = (False, True)
        return space

    def knobs(self, op: str, kind: str) -> set[str]:
        keys = {*NVIDIA, *(AMD_ONLY if kind == "rocm" else ()), "num_ctas"}
        if op != MOE:
            return {*keys, *_HOPPER_ONLY}
        keys.add("USE_TMA")
        return {*keys, *down_knobs(dict.fromkeys(keys))}

    def device_name(self) -> str:
        return self.modules.loader.get_device_name().replace(" ", "_")

    def present_config(self, case: ProblemCase) -> dict[str, Any]:
        if case.op == MOE:
            first, down = self._moe_choice(case)
            return first | down_knobs(down)
        if table := self.modules.product.get_w8a8_block_fp8_configs(case.n, case.k, *BLOCK_SHAPE):
            return dict(table[nearest_count(table, case.m)])
        return self.product_knobs(self._multiply, case)  # No function returns this default.

    def build(self, case: ProblemCase, target: Target, config: Config) -> Callable[..., Any]:
        return (self._forced_moe if case.op == MOE else self._forced_product)(case, target, config)

    def compiling_for(self, target: Target) -> contextlib.AbstractContextManager[object]:
        return as_if_on(target, self.modules)

    def _multiply(
        self, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: None, blocks: Any, out_dtype: Any
    ) -> Tensor:
        scales = a_scale, unpadded(b_scale, b.shape[1])
        return self.modules.product.w8a8_block_fp8_matmul_triton(a, b, *scales, BLOCK_SHAPE, out_dtype)

    def _forced_product(self, case: ProblemCase, target: Target, config: Config) -> Callable[..., Any]:
        if case.b_layout != "row":
            raise Unsupported("it takes only a row-major b")
        if target.kind == "rocm" and config["BLOCK_SIZE_K"] < SCALE_BLOCK:
            raise Unsupported(f"on AMD's GPUs, SGLang's loader raises BLOCK_SIZE_K to {SCALE_BLOCK}")
        module, table = self.modules.product, {1: dict(config)}

        def call(*arguments: Any) -> Tensor:
            with replaced(module, "get_w8a8_block_fp8_configs", lambda *_: table):
                return self._multiply(*arguments)

        if config.keys() & {*_HOPPER_ONLY}:  # These keys select another kernel.
            if not target.arch.startswith("sm_90"):
                raise Unsupported(f"SGLang takes {' and '.join(_HOPPER_ONLY)} only on sm_90")
        elif self.product_knobs(call, case) != config:
            raise self.misfit("its product is not launched in the loader's config")
        return call

    def _moe_choice(self, case: ProblemCase) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the config of each product, after all the fallbacks of SGLang's loader."""
        import torch

        loader, options = self.modules.loader, moe_options(case)
        formats = {name: options.pop(name) for name in ("use_fp8_w8a8", "use_int4_w4a16")}
        gate_up, down = (spec.shape for spec in case.inputs()[2:4])
        try:
            dtype = loader.get_config_dtype_str(getattr(torch, case.dtype), **formats)
            first, (second, _) = loader.try_get_optimal_moe_config(
                gate_up, down, case.top_k, dtype, case.tokens, return_down_config=True, **options
            )
        except TypeError as error:
            raise self.misfit(str(error)) from None
        except (OSError, ValueError) as error:
            raise Unsupported(f"SGLang cannot read its configs; see SGLANG_MOE_CONFIG_DIR: {error}") from None
        return dict(first), dict(second or first)

    def _forced_moe(self, case: ProblemCase, target: Target, config: Config) -> Callable[..., Any]:
        modules = self.modules
        if case.dtype == "float32":
            raise Unsupported("SGLang's MoE computes in 16 bits, so it takes no float32")
        if target.kind == "cpu" and not hasattr(modules.sort, "sgl_moe_align_block_size"):
            raise Unsupported("SGLang's MoE sorts with native code that needs a GPU")
        # These are the entries that an export would write, so the server runs what was measured.
        entries = entry_for("moe", config), entry_for("moe_down", config)
        for prefix, entry in zip(("", DOWN_PREFIX), entries, strict=True):
            if missing := {*TILES, "GROUP_SIZE_M"} - entry.keys():
                raise Unsupported(f"the config lacks {prefix}{min(missing)}")
        override, options, local = modules.moe_package.override_config, moe_options(case), case.local_experts
        with override(*entries):
            if self._moe_choice(case) != entries:
                raise self.misfit("override_config does not choose the config")

        def call(
            x: Tensor,
            logits: Tensor,
            gate_up: Tensor,
            down: Tensor,
            top_k: int,
            _: Any = None,
            *scales: Tensor,
        ) -> Tensor:
            weights, experts = routes(logits, top_k)
            if local:  # SGLang's dispatcher gives the other ranks' experts this number.
                experts = experts.masked_fill(experts >= local, -1)
            # A server overwrites x. A new output costs the GPU the same, whereas a copy of x would add a kernel.
            keywords = {
                "inplace": False,
                "filter_expert": bool(local),
                **dict(zip(MOE_SCALES, scales, strict=False)),
            }
            try:
                with override(*entries):
                    return modules.moe.fused_experts_impl(
                        x, gate_up, down, weights, experts, **keywords, **options
                    )
            finally:
                modules.kernels.clear_b_tma_desc_cache()  # It would keep the weights of 64 earlier cases.

        return call


ADAPTER = Sglang()
