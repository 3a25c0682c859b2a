"""PyTorch's two TF32 switches, and the advice for a kernel that uses TF32 without leave."""

import pytest
import torch

from farm.core.checks import Mismatch
from farm.core.settings import Settings
from farm.kernels.devices.gpu.device import Gpu
from registry import problem
from registry.implementations import temporary_registrations
from tests.checks import checked_call, only_case

pytestmark = pytest.mark.gpu


@pytest.fixture
def open_gpu(monkeypatch):
    def opened(tf32):
        gpu = Gpu(Settings(threads=torch.get_num_threads(), tf32=tf32))
        if not gpu.has_tf32:
            pytest.skip("This GPU has no TF32.")
        return gpu

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with temporary_registrations():
        problem(inputs=lambda: (torch.randn(1, 4, 8, 8), torch.randn(4, 4, 3, 3)), name="with_conv")(
            lambda x, w: torch.conv2d(x, w, padding=1) @ x
        )
        problem(inputs=lambda: (torch.randn(32, 64), torch.randn(64, 32)), name="product")(lambda a, b: a @ b)
        yield opened
    opened("off").pin_settings()
    torch.set_grad_enabled(True)


@pytest.mark.parametrize(
    ("setting", "line", "in_convolutions", "in_products"),
    [
        ("conv", "with_conv", True, False),
        ("conv", "with_conv --backward", True, False),
        ("conv", "product", False, False),
        ("all", "with_conv", True, True),
        ("off", "with_conv", False, False),
    ],
)
def test_a_problem_gets_each_switch_as_pytorch_would(open_gpu, setting, line, in_convolutions, in_products):
    options = open_gpu(setting).pin_settings(only_case(line))
    assert torch.backends.cudnn.allow_tf32 == options.tf32 == in_convolutions
    assert torch.backends.cuda.matmul.allow_tf32 == in_products


def truncated_product(a, b):
    """Computes as `tl.dot` does by default on NVIDIA, which drops the last 13 bits of each operand."""
    a, b = ((operand.cpu().view(torch.int32) & -(1 << 13)).view(torch.float32) for operand in (a, b))
    return (a @ b).cuda()


@pytest.mark.parametrize("line", ["product", "gemm -m 32 -n 32 -k 64"])
def test_an_error_of_tf32s_size_names_the_setting_that_allows_it(open_gpu, line):
    def check(setting, kernel):
        gpu, case = open_gpu(setting), only_case(line)
        checked_call(case, kernel, options=gpu.pin_settings(case), device=gpu.torch_device)

    with pytest.raises(Mismatch, match="--tf32 all"):
        check("off", truncated_product)
    check("all", truncated_product)
    with pytest.raises(Mismatch) as wrong:
        check("off", lambda a, b: 1.1 * a @ b)
    assert "tf32" not in str(wrong.value)
