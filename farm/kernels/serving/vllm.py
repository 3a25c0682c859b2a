"""Calls vLLM's fused MoE and its block-fp8 product."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from farm.kernels.serving._adapter import MOE, Adapter
from farm.kernels.serving._calling import (
    BLOCK_SHAPE,
    MOE_SCALES,
    SkippedOps,
    always_left,
    moe_options,
    replaced,
    routes,
    unpadded,
)
from farm.kernels.serving._spaces import AMD, AMD_ONLY, NVIDIA, within_scale_block
from registry import Target, Unsupported
from registry.implementation_record import Config, Space
from registry.problems.case import ProblemCase
from registry.tensors import Tensor

_LAYERS = "vllm.model_executor.layers"
_PRODUCT_KERNEL, _PRODUCT_LOADER = "_w8a8_triton_block_scaled_mm", "get_w8a8_block_fp8_configs"


class Vllm(Adapter):
    """This adapter forces a config for the length of each call. The default is forced too, so it pays the same."""

    name, title, tested_versions = "vllm", "vLLM", ("0.36.0",)
    product_kernel, moe_loader = _PRODUCT_KERNEL, "moe"
    private_names = {  # noqa: RUF012
        "moe_package": (f"{_LAYERS}.fused_moe", ("override_config",)),
        "moe": (
            f"{_LAYERS}.fused_moe.fused_moe",
            ("fused_experts_impl", "try_get_optimal_moe_config", "_get_config_dtype_str", "enable_swap_ab"),
        ),
        "product": (
            f"{_LAYERS}.quantization.utils.fp8_utils",
            ("w8a8_triton_block_scaled_mm", _PRODUCT_KERNEL, _PRODUCT_LOADER, "get_device_name_as_file_name"),
        ),
        "platforms": ("vllm.platforms", ("current_platform",)),
        "interface": ("vllm.platforms.interface", ("DeviceCapability", "PlatformEnum")),
    }
    # The reference does not round the scales of activations to powers of two. No tile depends on that.
    variables = {"VLLM_USE_DEEP_GEMM_E8M0": "0"}  # noqa: RUF012

    def space(self, op: str, kind: str, case: ProblemCase | None = None) -> Space:
        if op != MOE:
            return within_scale_block(NVIDIA)
        space = dict(AMD if kind == "rocm" else NVIDIA)
        if case is None:
            return space
        if kind == "rocm" and _is_fp8(case):
            space["BLOCK_SIZE_K"] = space["BLOCK_SIZE_K"][1:]  # An 8-bit product needs at least 32.
            del space["matrix_instr_nonkdim"], space["kpack"]
        if case.quantization == "int4":
            space["SPLIT_K"] = (1,)  # The int4 kernel fails unless its file has this key.
        # vLLM itself caps a longer K tile, so that would only repeat a config.
        return within_scale_block(space, case.group_size) if case.quantization == "fp8_block" else space

    def is_whole(self, case: ProblemCase, config: Config) -> bool:
        # vLLM chooses the other tiles of int4 experts if they are left out.
        if case.op == MOE and case.quantization == "int4":
            return config.keys() >= {"BLOCK_SIZE_M", "GROUP_SIZE_M", "SPLIT_K"}
        return super().is_whole(case, config)

    def knobs(self, op: str, kind: str) -> set[str]:
        of_vendor = AMD_ONLY if kind == "rocm" else ()
        return {*NVIDIA, *of_vendor, "num_ctas", *(("SPLIT_K", "USE_TMA") if op == MOE else ())}

    def device_name(self) -> str:
        with self._naming_device():
            return self.modules.product.get_device_name_as_file_name()

    def present_config(self, case: ProblemCase) -> dict[str, Any]:
        with self._naming_device():
            config = self._moe_choice(case) if case.op == MOE else self.product_knobs(self._multiply, case)
        if not config:
            raise Unsupported("vLLM does not use its Triton kernel for this product on this GPU")
        return config

    def build(self, case: ProblemCase, target: Target, config: Config) -> Callable[..., Any]:
        if case.op == MOE:
            return self._forced_moe(case, target, dict(config))
        module, table = self.modules.product, {1: dict(config)}

        def call(*arguments: Any) -> Tensor:
            with replaced(module, _PRODUCT_LOADER, lambda *_: table):
                return self._multiply(*arguments)

        if self.product_knobs(call, case) != config:
            raise Unsupported("vLLM ignores the product's config here, as it does with VLLM_BATCH_INVARIANT")
        return call

    @contextlib.contextmanager
    def compiling_for(self, target: Target) -> Iterator[None]:
        import torch

        interface, moe = self.modules.interface, self.modules.moe
        platform = type(self.modules.platforms.current_platform)
        is_nvidia = target.kind == "cuda"
        number = int(target.arch.removeprefix("sm_").rstrip("af")) if is_nvidia else None
        capability = number and interface.DeviceCapability(*divmod(number, 10))
        fp8 = torch.float8_e4m3fnuz if target.arch == "gfx942" else torch.float8_e4m3fn
        stock = moe.fused_experts_impl

        class OnGpu(torch.Tensor):  # vLLM loads weights with TMA only if they are on a GPU.
            device = torch.device("cuda")

        def with_weights_on_gpu(x: Tensor, w1: Tensor, w2: Tensor, *rest: Any, **options: Any) -> Tensor:
            return stock(x, w1.as_subclass(OnGpu), w2.as_subclass(OnGpu), *rest, **options)

        with (
            mock.patch.multiple(torch.ops, _C=SkippedOps(), _moe_C=SkippedOps(), create=True),
            mock.patch.multiple(
                platform,
                is_cuda=lambda *_: is_nvidia,
                is_cuda_alike=lambda *_: True,
                is_integrated_gpu=lambda *_: False,
                get_device_capability=staticmethod(lambda *_, **__: capability),
                fp8_dtype=staticmethod(lambda: fp8),
            ),
            replaced(moe, "enable_swap_ab", inspect.unwrap(moe.enable_swap_ab)),  # Its cache knows one GPU.
            replaced(moe, "fused_experts_impl", with_weights_on_gpu),
        ):
            yield

    def _naming_device(self) -> contextlib.AbstractContextManager[object]:
        """vLLM looks for its files by the device's name, and without a GPU it has no name."""
        platform = self.modules.platforms.current_platform
        try:
            platform.get_device_name()
        except Exception:
            return mock.patch.object(type(platform), "get_device_name", lambda *_: "cpu")
        return contextlib.nullcontext()

    def _multiply(
        self, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: None, blocks: Any, out_dtype: Any
    ) -> Tensor:
        scales = a_scale, unpadded(b_scale, b.shape[1])
        return self.modules.product.w8a8_triton_block_scaled_mm(a, b, *scales, BLOCK_SHAPE, out_dtype)

    def _moe_choice(self, case: ProblemCase) -> dict[str, Any]:
        import torch

        moe, options = self.modules.moe, moe_options(case)
        gate_up, down = (spec.shape for spec in case.inputs()[2:4])
        formats = {name: value for name, value in options.items() if name.startswith("use_")}
        try:
            dtype = moe._get_config_dtype_str(dtype=getattr(torch, case.dtype), **formats)
            return dict(
                moe.try_get_optimal_moe_config(
                    gate_up, down, case.top_k, dtype, case.tokens, block_shape=options["block_shape"]
                )
            )
        except TypeError as error:
            raise self.misfit(str(error)) from None

    def _forced_moe(self, case: ProblemCase, target: Target, config: dict[str, Any]) -> Callable[..., Any]:
        import torch

        moe, override = self.modules.moe, self.modules.moe_package.override_config
        if target.kind == "cpu" and not hasattr(torch.ops._moe_C, "moe_sum"):
            raise Unsupported("vLLM's MoE sorts and sums with native code that needs a GPU")
        has_gpu = target.kind != "cpu" and torch.cuda.is_available()
        if _is_fp8(case) and (has_gpu or target.kind == "cpu"):
            own = str(self.modules.platforms.current_platform.fp8_dtype()).removeprefix("torch.")
            if own != (case.fp8_dtype or "float8_e4m3fn"):
                raise Unsupported(f"vLLM's fp8 experts on this device need --fp8_dtype {own}")
        with always_left(override(config)):
            if self._moe_choice(case) != config:
                raise self.misfit("override_config does not choose the config")
        options = moe_options(case)

        if case.local_experts:
            experts = torch.arange(case.experts, dtype=torch.int32)
            local = experts.where(experts < case.local_experts, -1)
            options["expert_map"] = local.cuda() if has_gpu else local
            options["global_num_experts"] = case.experts
        if unknown := {*options, *MOE_SCALES} - inspect.signature(moe.fused_experts_impl).parameters.keys():
            raise self.misfit(f"fused_experts_impl does not take {', '.join(sorted(unknown))}")

        def call(
            x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int, *quantized: Any
        ) -> Tensor:
            scales = dict(zip(MOE_SCALES, quantized[1:], strict=False))
            with always_left(override(config)):
                return moe.fused_experts_impl(x, gate_up, down, *routes(logits, top_k), **options, **scales)

        return call


def _is_fp8(case: ProblemCase) -> bool:
    return (case.quantization or "").startswith("fp8")


ADAPTER = Vllm()
