"""Implementations are compared even if their plugin can be loaded only on the sides."""

import pytest

from farm.commands.two_sides.declared import with_declared
from farm.commands.two_sides.matching import match_sides, plan_side
from farm.core.settings import Settings
from farm.inputs.reader import read_workload
from farm.kernels.plugin_sources import Plugin


@pytest.mark.parametrize(
    ("calls", "names"),
    [
        (["'gemm', name='only'"], [""]),
        (["'gemm', name='extra', drop_in=True"], ["extra"]),
        (["'gemm', name='first'", "'gemm', name='second'", "'conv', name='other'"], ["first", "second"]),
        (["'gemm', name=computed"], [""]),
    ],
)
def test_each_declared_implementation_is_paired_with_itself(tmp_path, calls, names):
    (cases_file := tmp_path / "cases.txt").write_text("MIOpenDriver gemm -m 8 -n 8 -k 8 -F 1\n")
    cases = read_workload([str(cases_file)]).cases
    source = "import only_built\n" + "".join(f"@implementation({call})\ndef build(): ...\n" for call in calls)
    plugins = [Plugin("k.py", {"k.py": source}, is_file=True)]
    side = with_declared(plan_side(cases, Settings(), has_plugins=False), cases, plugins)
    pairs = [tuple(job.candidate.implementation for job in pair) for pair in match_sides(side, side)]
    assert pairs == [(name, name) for name in names]
