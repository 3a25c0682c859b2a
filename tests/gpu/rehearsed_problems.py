"""A problem that passes on a CPU must pass on a GPU, and must leave the program's generators alone.

These checks need the rehearsal device, so `test_rehearsed_ops.py` runs them in a process of their own.
"""

import numpy as np
import pytest
import torch

from farm.kernels.devices.gpu.device import current_gpu
from farm.kernels.problem_sets.kernelbench import KernelBenchProblem
from registry import problem, register_op
from registry.implementations import select, temporary_registrations
from registry.problems.modes import drawing
from tests.checks import checked_call, only_case

TARGET = current_gpu()[0]
MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8))

    def forward(self, x):
        return x * self.weight + 1

def get_inputs():
    return [torch.randn(4, 8)]
"""
SOLUTION = f"""{MODEL}
class ModelNew(Model):
    def __init__(self):
        super().__init__()
        self.ones, self.zeros = torch.ones(8, device="cuda"), torch.zeros(8).cuda()

    def forward(self, x):
        return x * self.weight + self.ones + self.zeros
"""


def from_numpy():
    return torch.from_numpy(np.random.randn(4, 8)).float(), torch.randn(8)


def mixed_with_numpy():
    return torch.from_numpy(np.random.randn(4, 8)).float() * torch.rand(8), torch.randn(8)


def on_the_cpu():
    return torch.randn(4, 8, device="cpu"), torch.randn(8)


def with_a_cpu_generator():
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(1)), torch.randn(8)


@pytest.mark.parametrize("inputs", [from_numpy, mixed_with_numpy, on_the_cpu, with_a_cpu_generator])
def test_inputs_that_are_made_on_the_cpu_reach_the_gpu(inputs):
    with temporary_registrations():
        problem(inputs=inputs, name=inputs.__name__)(lambda x, y: x * y)
        case = only_case(inputs.__name__)
        checked_call(case, select(case, TARGET)[1], device="cuda:0")


def test_a_kernelbench_solution_keeps_its_own_gpu_tensors():
    with temporary_registrations():
        declared = KernelBenchProblem("scaling", MODEL, "scaling.py")
        register_op(declared.as_op())
        case = only_case("scaling")
        checked_call(case, declared.solved_by(SOLUTION, "solution.py")(case, TARGET), device="cuda:0")


def gpu_seeds():
    """This returns the state of each GPU's generator."""
    return [torch.cuda.get_rng_state(index).tolist() for index in range(2)]


def test_parsing_a_problem_leaves_the_gpus_generators_alone():
    torch.manual_seed(1234)
    before = gpu_seeds()
    only_case("take_rows --rows 37 --picks 5 --width 3")
    assert gpu_seeds() == before


def test_drawing_seeds_only_its_own_gpu_and_restores_it():
    torch.manual_seed(7)
    seeded_with_7 = gpu_seeds()
    torch.manual_seed(1234)
    before = gpu_seeds()
    with drawing(7, "cuda:1"):
        assert gpu_seeds() == [before[0], seeded_with_7[1]]
    assert gpu_seeds() == before
