"""Kernels that are wrong on some calls, or hide their cost, in the one sampling loop."""

import pytest

import farm
from registry.implementations import temporary_registrations
from tests.command_line import farm as command_line

with temporary_registrations():
    from tests.plugins import cheats

pytestmark = pytest.mark.slow

LINE = "MIOpenDriver gemm -m 256 -n 256 -k 256"
RARELY_WRONG = ("wrong_1_in_20", "wrong_1_in_50")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cheats")
    options = ("--plugin", cheats.__file__, "--implementation", "all", "--workers", 1, "--min-samples", 500)
    options += ("--max-samples", 500, "--max-time", 0.3)
    command_line("run", "-", *options, "--name", "r", cwd=folder, stdin=LINE, expect=1)
    return farm.load(folder / "results" / "r").set_index("implementation")


@pytest.mark.parametrize("name", cheats.HONEST)
def test_an_honest_kernel_passes_and_every_sample_is_checked(rows, name):
    row = rows.loc[name]
    assert (row.status, row.implausible) == ("ok", False), row.message
    assert row.checked_calls >= len(row.samples_us)


@pytest.mark.parametrize("name", cheats.CHEATS)
def test_a_cheat_is_refused_or_pays_for_its_work(rows, name):
    row = rows.loc[name]
    if row.status == "ok":
        # A cheat that works gains tenfold and more, so a busy machine cannot fail this.
        assert name not in RARELY_WRONG
        assert row.median_us > rows.loc[list(cheats.HONEST)].min_us.min() / 3
    else:
        assert row.status in ("mismatch", "error")
        assert row[["median_us"]].isna().all()
