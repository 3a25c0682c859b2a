"""What a worker asks of its device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import torch

from registry import Target


class Timer(Protocol):
    name: str
    cache_state: str
    most_loops: int

    def time(self, call: Callable[[], Any], loops: int) -> tuple[float, Any]:
        """The seconds that `loops` calls took, and what the last one returned."""


class Device(ABC):
    torch_device: torch.device
    target: Target
    name: str
    has_tf32: bool

    def __init__(self, threads: int) -> None:
        self.threads = threads

    @abstractmethod
    def timer(self, l2: str) -> Timer: ...

    def blocking_timer(self, l2: str) -> Timer:
        """For calls that queue their work out of torch's sight, and return only once it is done."""
        return self.timer(l2)

    @abstractmethod
    def memory_bytes(self) -> int:
        """How much a case may allocate."""

    @abstractmethod
    def finish_case(self) -> None:
        """Frees what the case left behind. Raises if the device has failed."""

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """The driver and libraries, for the record of the environment."""

    def pin_settings(self, *, tf32: bool = False) -> None:
        """Sets every global that changes speed or precision, since an earlier case may have moved it."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        torch.backends.cudnn.allow_tf32 = tf32
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.enabled = True
        torch.backends.mkldnn.enabled = True  # type: ignore[assignment]
        matmul = torch.backends.cuda.matmul
        matmul.allow_fp16_reduced_precision_reduction = False
        matmul.allow_bf16_reduced_precision_reduction = False
        matmul.allow_fp16_accumulation = False

    def precision_flags(self) -> dict[str, Any]:
        matmul = torch.backends.cuda.matmul
        return {
            "float32_matmul_precision": torch.get_float32_matmul_precision(),
            "cudnn_allow_tf32": torch.backends.cudnn.allow_tf32,
            "cudnn_benchmark": torch.backends.cudnn.benchmark,
            "fp16_reduced_precision_reduction": matmul.allow_fp16_reduced_precision_reduction,
            "bf16_reduced_precision_reduction": matmul.allow_bf16_reduced_precision_reduction,
            "fp16_accumulation": matmul.allow_fp16_accumulation,
        }


def call_repeatedly(call: Callable[[], Any], loops: int) -> Any:
    for _ in range(loops - 1):
        call()
    return call()
