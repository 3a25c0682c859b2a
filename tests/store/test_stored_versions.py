"""Runs that released versions wrote. These files never change."""

import json
import shutil

import pandas
import pytest

import farm as api
from registry import parse_command
from tests.command_line import ROOT, farm

V1 = ROOT / "tests/fixtures/results-v1"


@pytest.mark.parametrize(
    ("run", "file"), [("finished", "results.parquet"), ("interrupted", "parts/0001000000001.parquet")]
)
def test_version_1_opens_whole_and_its_keys_still_hold(run, file):
    stored, rows = pandas.read_parquet(V1 / run / file), api.load(V1 / run)
    pandas.testing.assert_frame_equal(rows[stored.columns], stored)
    assert list(rows.key) == [case.key for command in rows.command for case in parse_command(command)]


def test_version_1_is_shown(tmp_path):
    shown = farm("show", V1 / "finished", cwd=tmp_path)
    assert "2 ok, 1 mismatch, 1 unsupported, 1 line rejected" in shown.stdout
    assert "farm run - --device cpu --implementation faulty --plugin faults.py" in shown.stdout
    assert "list.txt:2: -n 'two'" in shown.stderr
    assert "1 ok, interrupted at 1 of 2" in farm("show", V1 / "interrupted", cwd=tmp_path).stdout


def test_a_models_tuning_is_shown_and_exported(tmp_path):
    assert (
        "m.py:big, as measured: 23.4 ms -> 5.31 ms" in farm("show", V1 / "tuned-model", cwd=tmp_path).stdout
    )
    api.export(V1 / "tuned-model", tmp_path / "tuning.json")
    assert (tmp_path / "tuning.json").read_bytes() == (V1.with_name("tuning-v2") / "tuning.json").read_bytes()


def test_a_column_that_a_run_predates_is_null(tmp_path):
    shutil.copy(V1 / "finished/run.json", tmp_path)
    older = pandas.read_parquet(V1 / "finished/results.parquet").drop(columns="spread")
    older.to_parquet(tmp_path / "results.parquet")
    rows = api.load(tmp_path)
    assert rows.spread.isna().all() and rows.median_us.equals(older.median_us)


def test_a_setting_that_a_run_predates_has_its_default(tmp_path):
    shutil.copy(V1 / "finished/results.parquet", tmp_path)
    manifest = json.loads((V1 / "finished/run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"settings": {}}))
    assert "2 ok" in farm("show", tmp_path, cwd=tmp_path).stdout
    farm("report", tmp_path, cwd=tmp_path)


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        (lambda manifest: manifest["settings"].update(threads="two"), "settings.threads"),
        (lambda manifest: manifest["inputs"][0].update(lines=None), r"inputs\[0\].lines"),
        (lambda manifest: manifest.update(state="done"), "state"),
        (lambda manifest: manifest.pop("environments"), "environments"),
    ],
)
def test_a_manifest_that_was_edited_by_hand_is_named_with_its_field(tmp_path, edit, field):
    edit(manifest := json.loads((V1 / "finished/run.json").read_text()))
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(api.FarmError, match=f"run.json is damaged: .*`{field}`"):
        api.load(tmp_path)
