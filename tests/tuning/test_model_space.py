"""A model's search leaves out what its judge could not try."""

import pytest

import farm as api
from farm.commands.tuning_run import _refuse_convolution_search
from farm.core.settings import Settings
from farm.inputs.workload import Case
from farm.tuning.space import families
from registry import Target
from tests import rehearsal
from tests.checks import only_case
from tests.command_line import farm

MODEL = """
import torch

def make():
    return torch.nn.Conv2d(8, 8, 3, bias=False).cuda(), torch.randn(1, 8, 8, 8).cuda()
"""


@pytest.mark.parametrize("target", ["cuda:sm_90", "rocm:gfx942"])
def test_only_the_vendors_search_of_a_convolution_is_left_out(target):
    def kernels(command, is_for_model):
        found = families(only_case(command), Target.parse(target), Settings(), {}, is_for_model=is_for_model)
        return {value for family in found for value in family.knobs.get("kernel", ())}

    convolution, product = "conv -n 1 -c 8 -H 8 -W 8 -k 8 -F 1", "gemm -m 8 -n 8 -k 8"
    assert kernels(convolution, False) - kernels(convolution, True) == {"search"}
    assert "tunableop" in kernels(product, True)


@pytest.mark.slow
def test_a_models_budget_goes_to_convolutions_that_it_can_judge(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    options = ("--knob", "layout=given", "--repeats", 1, "--max-time", 0.05, "--name", "r")
    farm("tune", "model.py:make", *options, cwd=tmp_path, env=rehearsal.environment("cuda"))
    configs = " ".join(api.load(tmp_path / "results/r").config.dropna())
    assert '"native"' in configs and '"search"' not in configs


def test_asking_for_the_search_in_a_model_is_refused_with_the_way_to_run_it():
    case = only_case("conv -n 1 -c 8 -H 8 -W 8 -k 8 -F 1")
    cases = [Case(case, case.key, case.command(), 1, "model.py", 1)]
    with pytest.raises(api.FarmError, match="farm capture"):
        _refuse_convolution_search(cases, Settings(knob=("kernel=search",)))
    _refuse_convolution_search(cases, Settings(knob=("kernel=native",)))
