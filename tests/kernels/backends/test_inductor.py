import functools

import pytest
import torch

from farm.kernels.backend import CompileError
from farm.kernels.backends import backend_named
from farm.kernels.devices.cpu.device import host_target
from registry import Target, Unsupported, ops, parse_command
from tests.compilers import checked, compiled

pytestmark = pytest.mark.slow

GEMM = "gemm -m 8 -n 12 -k 16"
NORM = "bnorm -n 4 -c 3 -H 5 -W 5 -m 1 -F 1 -s 1 -r 1"


def test_a_kernel_that_updates_its_inputs_is_right():
    assert checked("inductor", NORM)


def test_a_knob_changes_the_code_and_not_the_answer():
    conv = "conv -n 2 -c 96 -H 6 -W 6 -k 96 -y 3 -x 3 -F 1"
    assert checked("inductor", conv, knobs={"layout_optimization": False}) != checked("inductor", conv)


def test_every_shape_gets_its_own_graph_however_many_came_before():
    def product(a, b):
        return a @ b

    sizes = range(2, torch._dynamo.config.recompile_limit + 4)
    assert len({checked("inductor", f"gemm -m {m} -n 4 -k 4", function=product) for m in sizes}) == len(sizes)


def test_tensors_that_the_function_holds_travel_with_the_artifact():
    identity = torch.eye(12)
    assert checked("inductor", GEMM, function=lambda a, b: a @ b @ identity)


@torch.compiler.disable
def never_compiled(a, b):
    return a @ b


def broken_graph(a, b):
    torch._dynamo.graph_break()
    return a @ b


@pytest.mark.parametrize("function", [broken_graph, lambda a, b: never_compiled(a, b)])
def test_falling_back_to_eager_is_an_error(function, tmp_path):
    with pytest.raises(CompileError, match="eager"):
        compiled("inductor", GEMM, tmp_path, function=function)


def test_an_absent_device_is_unsupported(tmp_path):
    with pytest.raises(Unsupported, match="only on such a device"):
        compiled("inductor", GEMM, tmp_path, target=Target("cpu", "riscv64-default"))


def test_only_options_that_really_changed_are_part_of_the_identity():
    from torch._inductor import config

    def options():
        return backend_named("inductor").pipeline(host_target(), 1).identity()["options"]

    with config.patch(deterministic=config.deterministic):
        assert options() == {}
    with config.patch({"cpp.simdlen": 256}):
        assert options() == {"cpp.simdlen": "256"}


def test_every_knob_is_an_option_of_inductor_and_starts_at_its_default():
    from torch._inductor import config

    cases = [case for op in ops() for line in op.examples for case in parse_command(line)]
    targets = Target("cpu", "x86_64-avx512"), Target("cuda", "sm_90")
    spaces = [backend_named("inductor").space(case, target) for case in cases for target in targets]
    defaults = {name: values[0] for space in spaces for name, values in space.items()}
    assert "max_autotune" in defaults
    assert defaults == {name: functools.reduce(getattr, name.split("."), config) for name in defaults}


@pytest.mark.gpu
def test_a_triton_kernel_is_right_after_its_artifact_has_moved():
    from farm.kernels.devices import device_here

    assert checked("inductor", NORM, "cuda", target=device_here("gpu")[0])
