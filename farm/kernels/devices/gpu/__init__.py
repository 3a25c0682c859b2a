"""Declares the device type `gpu`, which is one NVIDIA or AMD GPU."""

from typing import Any

from farm.host.gpus import CUDA_VISIBLE, HIP_VISIBLE, uncounted_gpus
from farm.kernels.devices._type import DeviceType
from farm.kernels.devices.gpu.vendor_files import private_files


def _module() -> Any:
    from farm.kernels.devices.gpu import device

    return device


TYPE = DeviceType(
    name="gpu",
    targets=("cuda", "rocm"),
    resource="GPU",
    open=lambda settings, share: _module().Gpu(settings, share),
    here=lambda: _module().current_gpu(),
    hiding=dict.fromkeys((CUDA_VISIBLE, HIP_VISIBLE), ""),
    variables=private_files,
    recorded=(
        *("MIOPEN_", "PYTORCH_MIOPEN_", "PYTORCH_TUNABLEOP_", "ROCBLAS_", "HIPBLASLT_", "TORCH_BLAS_"),
        *("CUBLAS", "CUDNN_", "TORCH_CUDNN_", "NVIDIA_TF32_OVERRIDE", "DISABLE_ADDMM_"),
        *("ROCM_ALLOW_", "TORCH_ROCM_", "TRITON_"),
    ),
    uncounted=uncounted_gpus,
)
