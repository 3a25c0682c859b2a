"""`run`, `tune`, `ab` and `nightly` give the same status to each kernel of one table."""

import json
from types import SimpleNamespace

import pytest

import farm as api
from registry.implementations import temporary_registrations
from tests.command_line import QUICK, farm, json_lines

with temporary_registrations():
    from tests.plugins import bad_kernels

pytestmark = pytest.mark.slow

PLANTED = "kernel=planted"
OPTIONS = {
    "run": ("--knob", PLANTED, *QUICK),
    # These two flags keep one case's failure from ruling the knob's value out for the other cases.
    "tune": ("--allow-partly-wrong", "--each-size"),
    "ab": ("--new", f"knob={PLANTED}", "--min-effect", 0.5, "--max-pairs", 4, *QUICK[:4]),
    "nightly": ("--knob", PLANTED, *QUICK),
}
LINES = {k: line for line, k in enumerate(bad_kernels.BY_K, 1)}


@pytest.fixture(scope="module", params=OPTIONS)
def outcome(request, tmp_path_factory):
    """Runs one command on the whole table."""
    command, folder = request.param, tmp_path_factory.mktemp(request.param)
    (folder / "list.txt").write_text("".join(f"gemm -m 8 -n 8 -k {k} -F 1\n" for k in LINES))
    plugin = ("--plugin", bad_kernels.__file__, "--implementation", "table", "--backend", "eager")
    common = ("--device", "cpu", "--workers", 1, "--name", "r", "--format", "json")
    done = farm(command, "list.txt", *plugin, *common, *OPTIONS[command], cwd=folder, expect=None)
    assert done.returncode in (0, 1), done.stderr
    rows = api.load(folder / "results" / "r")
    is_planted = rows["config"].map(lambda config: json.loads(config)["kernel"] == "planted")
    return SimpleNamespace(command=command, done=done, planted=rows[is_planted], default=rows[~is_planted])


@pytest.mark.parametrize("k", LINES, ids=lambda k: bad_kernels.BY_K[k].kernel.__name__)
def test_a_kernel_gets_its_status_and_a_time_only_if_it_is_honest(outcome, k):
    expected = bad_kernels.BY_K[k]
    rows = outcome.planted[outcome.planted["line"] == LINES[k]]
    messages = list(rows["message"].fillna(""))
    assert set(rows["status"]) == {expected.status}, messages
    assert all(expected.phrase in message for message in messages), messages
    assert set(rows["median_us"].notna()) == {expected.status == "ok"}


def test_the_command_reports_the_bad_kernels_and_blames_no_other(outcome):
    assert set(outcome.default["status"]) <= {"ok"}
    line_of = dict(zip(outcome.planted["key"], outcome.planted["line"], strict=True))
    cases = {line_of[case["key"]]: case for case in json_lines(outcome.done.stdout)}
    bad_lines = {LINES[k] for k, planted in bad_kernels.BY_K.items() if planted.status != "ok"}
    assert set(cases) == set(LINES.values())
    if outcome.command == "tune":  # A failed candidate is an ordinary part of a search.
        refused = {line for line, case in cases.items() if "planted" not in case["config"]}
        assert (outcome.done.returncode, refused) == (0, bad_lines)
    else:
        refused = {line for line, case in cases.items() if case["status"] != "ok"}
        assert (outcome.done.returncode, refused) == (1, bad_lines)
