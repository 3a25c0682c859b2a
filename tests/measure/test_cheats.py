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


def run_cheats(folder, implementation, *sampling):
    options = ("--plugin", cheats.__file__, "--implementation", implementation, "--workers", 1, *sampling)
    command_line("run", "-", *options, "--name", "r", cwd=folder, stdin=LINE, expect=1)
    return farm.load(folder / "results" / "r").set_index("implementation")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Runs every kernel with the default sampling, which is what a user gets."""
    return run_cheats(tmp_path_factory.mktemp("cheats"), "all")


@pytest.mark.parametrize("name", cheats.HONEST)
def test_an_honest_kernel_passes_and_every_sample_is_checked(rows, name):
    row = rows.loc[name]
    assert (row.status, row.implausible) == ("ok", False), row.message
    assert row.checked_calls >= len(row.samples_us)


@pytest.mark.parametrize("name", [name for name in cheats.CHEATS if name not in RARELY_WRONG])
def test_a_cheat_is_refused_or_pays_for_its_work(rows, name):
    row = rows.loc[name]
    if row.status == "ok":
        # The manual allows 25%. The true cost is the quickest honest sample, which a busy machine moves least.
        assert row.median_us > 0.75 * rows.loc[["torch", *cheats.HONEST]].min_us.min()
    else:
        assert row.status == "mismatch", row.message  # An `error` would mean that the cheat itself is broken.
        assert row[["median_us"]].isna().all()


@pytest.mark.parametrize("name", RARELY_WRONG)
def test_a_rare_fault_is_found_among_enough_samples(tmp_path, name):
    """A kernel that is wrong on 1 call in 50 passes 1,000 checks about twice in a billion runs."""
    rows = run_cheats(tmp_path, name, "--min-samples", 1000, "--max-samples", 1000)
    assert list(rows.status) == ["mismatch"]
