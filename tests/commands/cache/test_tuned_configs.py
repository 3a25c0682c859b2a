"""`farm.load_kernel` picks a config by the exported rule where a database has no winner for the size."""

import runpy
from dataclasses import replace

import pytest
import torch

import farm
from farm.kernels.plugin_sources import plugin_files
from farm.kernels.plugins import plugins_loaded
from farm.store.database.implementation_results import BestConfig
from tests import command_line
from tests.apply_runtime import serving
from tests.config_tables import carrying, table_of
from tests.databases import entry, write_database

PLUGIN = """
import torch
from registry import problem
from tests.apply_runtime.serving import marked

@problem(inputs=lambda n=16, kind="a": (torch.randn(n),))
def twice(x):
    return x * 2

@twice.implementation(space={"STEP": [1, 2, 4, 8]}, where=lambda STEP, n: STEP != 4 or n % 4 == 0)
def mine(x, STEP):
    return marked(lambda x: x + x + (len(x) == 44), f"STEP={STEP}")(x)
"""


@pytest.fixture
def served(tmp_path):
    """Gives a function that says which config runs. The kernel won at n=32 and n=64, and lost at n=1024."""
    (plugin := tmp_path / "p.py").write_text(PLUGIN)
    best = BestConfig(backend="eager", implementation="mine", config={"STEP": 8}, time_us=30.0)
    cases = [{"n": n, "kind": "a"} for n in (32, 64, 1024)]
    table = table_of(
        [{"STEP": 2}, {"STEP": 4}],
        ["True", "n % 4 == 0"],
        cases,
        lambda config, _: 5 - config["STEP"] / 4,
        op="twice",
    )
    with plugins_loaded([str(plugin)]):
        common = {"default_implementation": "reference"}
        wins = [entry(f"twice --n {n}", {"STEP": 8}, implementation="mine", **common) for n in (32, 64)]
        loss = entry(
            "twice --n 1024", implementation="reference", verdict="tie", best_configs=(best,), **common
        )
    versions = {"plugin p.py": plugin_files([str(plugin)])[0].digest}

    def marks(n, flags="", slowdown=1.0, **settings):
        rows = (
            replace(row, best_us=row.best_us / slowdown, command=own.command)
            for row, own in zip(table.cases, [*wins, loss], strict=True)
        )
        carrier = carrying(loss, replace(table, cases=tuple(rows)), versions=versions)
        database = write_database(tmp_path / "db.json", *wins, carrier)
        kernel = farm.load_kernel(
            f"twice --n {n} {flags}", plugin=plugin, tuning_db=database, device="cpu", **settings
        )
        x = torch.randn(n)
        assert torch.equal(kernel(x), 2 * x)
        return serving.marks_of(lambda: kernel(x))

    return marks


def test_a_new_size_gets_the_rule_of_the_nearest_winner_and_never_a_loser(served):
    assert [served(n) for n in (32, 48, 49, 4)] == [["STEP=8"], ["STEP=4"], ["STEP=2"], ["STEP=4"]]
    assert [served(n) for n in (1024, 800, 4096)] == [[], [], []]
    assert served(48, "--kind b") == []
    # The config that won is not in the table, and those that are lose its gain of 2x.
    assert served(48, slowdown=2.5) == []


def test_a_named_implementation_is_served_even_where_it_lost(served):
    marks = [served(n, implementation="mine") for n in (32, 1024, 800, 801)]
    assert marks == [["STEP=8"], ["STEP=8"], ["STEP=4"], ["STEP=2"]]
    assert served(32, implementation="reference") == []
    with pytest.raises(farm.FarmError, match="--tuning-db chooses"):
        served(32, implementation="mine", knob=["STEP=1"])


@pytest.mark.parametrize("settings", [{}, {"implementation": "mine"}])
def test_a_wrong_or_changed_choice_gives_way_to_the_default(served, tmp_path, caplog, settings):
    assert served(44, **settings) == [] and "failed its check" in caplog.text
    (tmp_path / "p.py").write_text(PLUGIN + "EDITED = True\n")
    assert served(48, **settings) == served(1024, **settings) == [] and "p.py has changed" in caplog.text


LOSER = """
import time, torch
from registry import problem
from tests.apply_runtime.serving import marked

@problem(inputs=lambda n=16: (torch.randn(n),))
def twice(x):
    return x * 2

@twice.implementation(space={"STEP": [1, 2, 4]}, where=lambda STEP, n: STEP != 4 or n % 4 == 0)
def mine(x, STEP):
    time.sleep(0.0002 if STEP == 2 else 0.001)
    y = marked(torch.add, f"STEP={STEP}")(x, x)
    y[len(x) - len(x) % STEP :] = 0
    return y
"""


@pytest.mark.slow
def test_a_kernel_that_loses_is_shipped_without_its_config_that_is_wrong_at_odd_sizes(tmp_path):
    (plugin := tmp_path / "p.py").write_text(LOSER)
    (tmp_path / "cases.txt").write_text("twice --n {16,64}\n")
    tune = "tune cases.txt --plugin p.py --name t --workers 1 --device cpu"
    command_line.farm(*tune.split(), cwd=tmp_path)
    printed = command_line.farm(
        "export", "t", "--implementation", "mine", "-o", "rule.py", cwd=tmp_path
    ).stdout
    for name in ("rule.h", "db.json"):
        farm.export(tmp_path / "results/t", tmp_path / name)

    twice = runpy.run_path(str(tmp_path / "rule.py"))["twice"]
    assert "Expected loss" in printed and "Expected loss" in (tmp_path / "rule.h").read_text()
    assert all(twice(n=n)["STEP"] in ((1,) if n % 4 else (1, 4)) for n in range(1, 300))
    settings = {"plugin": plugin, "tuning_db": tmp_path / "db.json", "device": "cpu"}
    for n in (37, 100):
        kernel, x = farm.load_kernel(f"twice --n {n}", implementation="mine", **settings), torch.randn(n)
        assert torch.equal(kernel(x), 2 * x)
        assert serving.marks_of(lambda: kernel(x)) == [f"STEP={twice(n=n)['STEP']}"]  # noqa: B023
