import shutil

import pandas
import pytest

from farm.cli.summary import print_summary
from farm.store.runs.reading import find_run
from tests.command_line import ROOT

RUN = ROOT / "tests/fixtures/results-v1/finished"


@pytest.mark.parametrize(("spread", "warned"), [(0.2, False), (0.3, True)])
def test_an_unsteady_time_is_pointed_out(tmp_path, capsys, spread, warned):
    shutil.copy(RUN / "run.json", tmp_path)
    rows = pandas.read_parquet(RUN / "results.parquet")
    rows.assign(spread=[0.01, spread, None, None]).to_parquet(tmp_path / "results.parquet")
    print_summary(find_run(tmp_path))
    assert (
        "Unsteady, with times that drift or a spread over 25%: 1 row." in capsys.readouterr().out
    ) == warned
