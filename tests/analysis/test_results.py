"""The terminal, the report and the verdicts fold repeats by one rule."""

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import farm
from farm.analysis.results import fold
from farm.cli.summary import print_summary
from farm.core.status import FAILURES, STATUSES
from farm.report.page import contents
from farm.store.runs.reading import find_run
from tests.synthetic_runs import row, write_run


def repeats(backend, statuses, time_us):
    columns = {"stage": None, "message": "planted"}
    return [
        row("case", time_us if status == "ok" else None, backend=backend, status=status, repeat=at, **columns)
        for at, status in enumerate(statuses)
    ]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(STATUSES), max_size=4).flatmap(lambda others: st.permutations([*others, "ok"]))
)
def test_any_failed_repeat_is_a_failure_and_has_no_time(statuses):
    (result,) = fold(pandas.DataFrame(repeats("eager", statuses, 5.0))).table.itertuples()
    assert result.failed == any(status in FAILURES for status in statuses) == pandas.isna(result.median_us)
    assert (result.status == "mismatch") == ("mismatch" in statuses)


@pytest.mark.parametrize("statuses", [("ok", "mismatch"), ("mismatch", "ok"), ("ok", "crash")])
def test_a_kernel_that_failed_once_has_a_speed_up_nowhere(tmp_path, capsys, statuses):
    rows = repeats("eager", ("ok", "ok"), 700.0) + repeats("iree", statuses, 100.0)
    run = find_run(write_run(tmp_path, rows, settings={"backend": ("eager", "iree"), "repeats": 2}))
    (failure,) = set(statuses) - {"ok"}
    print_summary(run)
    assert "7.00x" not in capsys.readouterr().out
    assert farm.compare(tmp_path, backend=["eager", "iree"]).counts == {"broken": 1}
    shown = contents(run, None, 0.05)[0]
    assert not shown["sides"] and shown["statuses"] == {"ok": 1, failure: 1}
