"""This runs the checks of `rehearsed_ops.py` and `rehearsed_problems.py` in one process for each vendor."""

import pytest

from tests import rehearsal
from tests.command_line import ROOT
from tests.gpu.test_rehearsal import python


@pytest.mark.slow
@pytest.mark.parametrize("vendor", rehearsal.VENDORS)
def test_ops_and_problems_keep_the_rules_of_a_gpu(vendor):
    files = sorted(ROOT.glob("tests/gpu/rehearsed_*.py"))
    env = rehearsal.environment(vendor, gpus=2) | {"OMP_NUM_THREADS": "1"}
    output = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, cwd=ROOT, env=env)
    assert int(output.rpartition(" passed")[0].split()[-1]) >= 40
