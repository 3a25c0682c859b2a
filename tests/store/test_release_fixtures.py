"""Every format that a release wrote opens whole, and the samples hold every field that farm writes today."""

import dataclasses
import json
import shutil
import types
import typing
import zipfile

import pandas
import pyarrow.parquet as pq
import pytest

import farm
from farm.core.manifest import Manifest
from farm.core.records import as_json, as_record
from farm.engine.shipping.node_cache import _read_record
from farm.store import own_files
from farm.store.cache import cached_kernel
from farm.store.cache.folder import Cache
from farm.store.checkouts import remove_idle_checkouts
from farm.store.database.entry import Entry
from farm.store.database.reading import read_database
from farm.store.gate.ledger import TABLE, read_ledger
from farm.store.gate.records import COLUMNS, LedgerHeader, VerdictsHeader
from farm.store.lease import Lease, _claims
from farm.store.location import open_location
from farm.store.runs.schema import SCHEMA
from tests.command_line import ROOT

FIXTURES = ROOT / "tests/fixtures"
RELEASE = FIXTURES / "release-0.3.0"
RUNS = sorted(file.parent for file in RELEASE.glob("*/run.json"))


def stored_records():
    """Yields the type and the JSON of each record in the samples of all releases since 0.3."""
    for release in sorted(set(FIXTURES.glob("release-*")) - {FIXTURES / "release-0.2.0"}):
        for file in release.glob("*/run.json"):
            yield Manifest, json.loads(file.read_text())
        for name in ("tuning.json", "rare.json"):
            yield from ((Entry, entry) for entry in json.loads((release / name).read_text())["entries"])
        for header, pattern in ((VerdictsHeader, "*/verdicts.parquet"), (LedgerHeader, "*/*/*.parquet")):
            for file in release.glob(pattern):
                yield header, json.loads(pq.read_schema(file).metadata[b"farm.gate"])
        for file in release.rglob(f"*{cached_kernel.SUFFIX}"):
            with zipfile.ZipFile(file) as archive:
                yield cached_kernel._Manifest, json.loads(archive.read("manifest.json"))


def declared_fields(hint):
    """Returns `Record.field` for each field that a value of this type can hold, at any depth."""
    if not dataclasses.is_dataclass(hint):
        return set().union(*map(declared_fields, typing.get_args(hint)))
    hints = typing.get_type_hints(hint)
    return {f"{hint.__name__}.{name}" for name in hints}.union(*map(declared_fields, hints.values()))


def stored_fields(hint, data):
    """Returns those of the declared fields that the JSON has."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint) and data:
        hints = {name: part for name, part in typing.get_type_hints(hint).items() if name in data}
        inner = (stored_fields(part, data[name]) for name, part in hints.items())
        return {f"{hint.__name__}.{name}" for name in hints}.union(*inner)
    if origin in (typing.Union, types.UnionType):
        return set().union(*(stored_fields(part, data) for part in parts))
    if origin in (list, tuple, dict) and data:
        part, items = (parts[1], data.values()) if origin is dict else (parts[0], data)
        return set().union(*(stored_fields(part, item) for item in items))
    return set()


def assert_holds(read, stored, path=""):
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert name in read, f"{path}.{name} was lost"
            assert_holds(read[name], value, f"{path}.{name}")
    elif isinstance(stored, list):
        for read_item, stored_item in zip(read, stored, strict=True):
            assert_holds(read_item, stored_item, path)
    elif stored is not None:  # A later farm may infer what an earlier one left open.
        assert read == stored, path


def test_no_stored_field_is_lost_in_reading():
    for record_type, stored in stored_records():
        read = json.loads(json.dumps(as_json(as_record(record_type, stored, "a sample"))))
        stored.pop("format_version", None)
        stored.pop("ingredients", None)  # The cache keeps these as they are, and checks their digest.
        assert_holds(read, stored)


def test_the_samples_have_every_field_and_column_of_today():
    """If this fails, raise the format's version unless it is unreleased, and run tests/release_fixtures.py."""
    records = list(stored_records())
    declared = set().union(*(declared_fields(record_type) for record_type, _ in records))
    assert len({record_type for record_type, _ in records}) == 5 and "TimedCase.best_us" in declared
    assert declared - set().union(*(stored_fields(*record) for record in records)) == set()
    newest = FIXTURES / f"release-{farm.__version__}"
    assert pq.read_schema(newest / "run/results.parquet").equals(SCHEMA)
    assert pq.read_schema(newest / "paired/verdicts.parquet").names == COLUMNS
    assert set(pq.read_schema(newest / "nightly-history/sample/000001.parquet").names) >= set(TABLE)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_each_kind_of_run_opens_whole(run, tmp_path):
    stored = pandas.read_parquet(run / "results.parquet")
    pandas.testing.assert_frame_equal(farm.load(run)[stored.columns], stored)
    farm.write_report(run, tmp_path / "report.html")


def test_a_judges_rows_lead_to_its_texts():
    (row,) = farm.load(RELEASE / "judge").itertuples()
    assert row.speedup > 0 and (RELEASE / f"judge/problems/{row.op}.py").exists()
    assert "ModelNew" in (RELEASE / f"judge/answers/{row.implementation}/{row.op}.py").read_text()


def test_a_search_still_gives_the_entries_that_its_release_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(RELEASE)
    farm.export("tuned", tmp_path / "tuning.json")
    entries = read_database(tmp_path / "tuning.json").entries
    assert len(entries) == 2 and any(entry.config_tables for entry in entries)
    for name in ("tuning.json", "tuning.csv", "tuning.parquet"):
        assert read_database(name).entries == entries


def test_the_verdicts_and_the_history_open():
    assert [case.new_processes for case in farm.compare(RELEASE / "paired").cases] == [2]
    assert [case.verdict for case in farm.compare(RELEASE / "night").cases] == ["added"]
    ledgers = [read_ledger(open_location(file)) for file in RELEASE.glob("nightly-history/sample/*")]
    assert ledgers and all(ledger.baseline.count.all() for ledger in ledgers)


def test_the_cache_opens_and_its_checkout_is_pruned(tmp_path):
    cache = Cache(shutil.copytree(RELEASE / "cache", tmp_path / "cache"))
    (kernel,) = map(cache.read, cache.names())
    assert list(kernel.files) == ["module.vmfb"] and kernel.failed_check.message == "a sample"
    builds = {tuple(sorted(cache.native.read(name).files)) for name in cache.native.names()}
    assert builds == {("kernels.json", "library.so", "undefined.json")}
    assert remove_idle_checkouts(cache, dry_run=False) and not any((cache.root / "checkouts").iterdir())


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("night/junit.xml", own_files.JUNIT_FILE),
        ("night/summary.md", own_files.MARKDOWN_SUMMARY),
        ("captured.txt", own_files.CAPTURED_LIST),
        ("configs.py", own_files.PYTHON_RULE),
        ("configs.h", own_files.C_RULE),
    ],
)
def test_a_seal_still_shows_that_a_file_is_farms_own(name, kind, tmp_path):
    own_files.delete_own_file(open_location(shutil.copy(RELEASE / name, tmp_path)), kind)
    assert list(tmp_path.iterdir()) == []


def test_a_claim_names_its_writer_and_a_newer_farms_claim_is_not_taken_over(tmp_path):
    (file,) = shutil.copytree(RELEASE / "claimed", tmp_path / "run").iterdir()
    stored = json.loads(file.read_text())
    (claim,) = _claims(open_location(file.parent), "writer-")
    assert_holds(stored, dataclasses.asdict(claim.writer))
    file.write_text(json.dumps({"format_version": stored["format_version"] + 100}))
    with pytest.raises(farm.FarmError, match="upgrade farm"):
        Lease(open_location(file.parent))
    assert list(file.parent.iterdir()) == [file]


def test_a_nodes_record_of_a_bundle_opens_and_one_of_another_version_is_ignored(tmp_path):
    record = _read_record(RELEASE / "bundle-record.json")
    assert record["size"] == 7 and record["digests"].keys() == record["stamps"].keys() != set()
    (tmp_path / "copy.json").write_text(json.dumps(record | {"format_version": 100}))
    assert _read_record(tmp_path / "copy.json") == {}
