"""Backends as `farm run` presents them."""

import dataclasses
import re

import pyarrow
import pytest

import farm as api
from farm.analysis.results import fold
from farm.analysis.side_by_side import compares_kernels
from farm.cli.side_by_side import print_side_by_side
from farm.core.settings import Settings
from farm.kernels import backends
from farm.store.runs.schema import SCHEMA
from registry import RegistryError
from tests.command_line import QUICK, ROOT, farm
from tests.faults import gemm, write_list
from tests.toy import TOY, kinds

pytestmark = pytest.mark.slow

LINES = [gemm(k) for k in (8, kinds.FAILS, kinds.CRASHES, kinds.STALLS, kinds.IS_SLOW, kinds.IS_WRONG)]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    limits = ("--timeout", 2, "--build-timeout", 4)
    arguments = (write_list(folder, LINES), *TOY, "--backend", "eager", "--name", "r", *limits, *QUICK)
    done = farm("run", *arguments, "--cache", "new/cache", cwd=folder, expect=1)
    return done.stdout, api.load(folder / "results" / "r").query("backend == 'toy'")


def test_a_compiler_that_fails_crashes_or_stalls_costs_one_row(faulty):
    _, rows = faulty
    assert rows["status"].tolist() == ["ok", "error", "crash", "timeout", "ok", "mismatch"]
    _, failed, crashed, stalled, *_ = rows["message"]
    assert failed == "toy: out of registers\nin the inner loop"
    assert "SIGABRT" in crashed and "while compiling with toy" in crashed
    assert stalled.startswith("timed out after 4 s while compiling with toy")


def test_building_has_its_own_column_and_does_not_use_up_the_timeout(faulty):
    slow = faulty[1].iloc[4]
    assert slow["build_s"] >= 2.5 and slow["cache"] == "miss" and slow["median_us"] < 1e5


def test_the_summary_sets_backends_side_by_side_and_gives_reproducers(faulty):
    summary, _ = faulty
    assert re.search(r"\n105 +[\d.]+ [um]s +mismatch +only eager\n", summary)
    assert re.search(r"\ntoy +2/6 .* [\d.]+x", summary)
    assert re.search(r"-k 105' \| farm check - --device cpu --backend toy .*--plugin", summary)


def row(command, backend, time, count=1, **more):
    known = {
        "key": command,
        "kind": "cpu",
        "implementation": "torch",
        "op": "mine",
        "dtype": "",
        "direction": "fwd",
        "cache": None,
        "build_s": 0.0,
    }
    status = "ok" if time else "error"
    return (
        known
        | {"command": command, "backend": backend, "count": count, "status": status, "median_us": time}
        | more
    )


def test_speed_ups_count_only_what_both_backends_passed(capsys):
    rows = [
        *(row("a", "fast", time, 10) for time in (9.0, 10.0, 50.0)),
        row("a", "eager", 40.0, 10),
        *(row("b", "eager", 100.0), row("b", "fast", 100.0)),
        *(row("c", "eager", 900.0), row("c", "fast", None)),
    ]
    table = pyarrow.Table.from_pylist(rows, SCHEMA).to_pandas()
    print_side_by_side(table, fold(table), Settings(backend=("fast", "eager")))
    lines = [" ".join(line.replace("mine #", "").split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[2:5] == [
        "1 900 us error only eager c",
        "10 40.0 us 10.0 us 4.00x fast a",
        "1 100 us 100 us 1.00x tie: eager, fast b",
    ]
    assert lines[-2].startswith("fast 2/3 200 us 2.50x 2.00x")


def test_winners_on_different_backends_are_no_comparison():
    rows = [row("a", "eager", 1.0), row("b", "iree", 1.0)]
    assert not compares_kernels(pyarrow.Table.from_pylist(rows, SCHEMA).to_pandas())


def test_a_missing_backend_gives_one_line_before_anything_starts(tmp_path, monkeypatch):
    absent = dataclasses.replace(backends.backend_named("iree"), packages=("not-installed-here",))
    monkeypatch.setitem(backends._table(), "iree", absent)
    with pytest.raises(
        api.FarmError, match=r"^the iree backend is not installed; run: pip install '\S+\[iree]'$"
    ):
        api.run(write_list(tmp_path, LINES), backend="iree", results=tmp_path / "results")
    assert not (tmp_path / "results").exists()


def test_a_plugin_cannot_take_a_backends_name():
    with pytest.raises(RegistryError, match="already registered"):
        backends.register_backend(backends.backend_named("eager"))


def test_the_example_backend_is_right():
    from farm.kernels.plugins import plugins_loaded
    from tests.compilers import checked

    with plugins_loaded([str(ROOT / "examples" / "exported_backend.py")]):
        assert checked("exported", "gemm -m 4 -n 6 -k 8 -v 1") is None
    assert "exported" not in backends.backend_names()
