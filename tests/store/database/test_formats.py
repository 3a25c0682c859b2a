import json
from dataclasses import replace

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import farm
from farm.store.database import reading
from farm.store.database.formats import ENCODERS, FORMAT_VERSION, decode
from farm.store.database.reading import read_database
from tests.databases import entry, write_database

BASE = entry()

_TEXT = st.text(st.sampled_from("a'\"=+,;\t\r\n é中\\1"), min_size=1, max_size=6)
_VALUES = st.one_of(_TEXT, st.booleans(), st.none(), st.integers(), st.sampled_from([1.0, 0.5]))


@pytest.mark.parametrize("form", ENCODERS)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(text=_TEXT, config=st.dictionaries(_TEXT, _VALUES, max_size=3), time=st.floats(0, 1e12))
def test_every_format_reads_back_what_was_written(form, text, config, time):
    written = [
        replace(BASE, device=text, implementation=text, config=config, tuned_us=time, stale=text),
        replace(BASE, verdict="no_default", default_implementation=None, default_us=None, gain=None),
    ]
    assert decode(ENCODERS[form](written), "db") == written


def test_a_spreadsheet_finds_no_formula(tmp_path):
    file = write_database(tmp_path / "db.csv", replace(BASE, device="=cmd()"))
    assert pandas.read_csv(file)["device"].tolist() == ["'=cmd()"]


@pytest.mark.parametrize(
    "resave",
    [
        lambda file: b"\xef\xbb\xbf" + file.read_bytes() + b",,,\r\n\r\n",
        lambda file: file.read_bytes().replace(b"\r\n", b"\n"),
        lambda file: pandas.read_csv(file, dtype=str).iloc[:, ::-1].to_csv(sep=";", index=False).encode(),
    ],
)
def test_a_csv_file_may_be_saved_again_by_another_program(tmp_path, resave):
    assert decode(resave(write_database(tmp_path / "db.csv", BASE)), "db") == [BASE]


def _edited(**changes):
    document = json.loads(ENCODERS["json"]([BASE]))
    top = {name: changes.pop(name) for name in ("format_version", "entries") if name in changes}
    document["entries"][0] |= changes
    return json.dumps(document | top).encode()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (_edited(format_version=99), "format version 99.*upgrade farm"),
        (
            ENCODERS["csv"]([BASE]).replace(b"\n%d," % FORMAT_VERSION, b"\n99,"),
            "format version 99.*upgrade farm",
        ),
        (_edited(entries=None), "no list of entries"),
        (_edited(entries=[3]), "db: entry 1 is damaged: Expected `object`"),
        (_edited(key="1.2E+15"), "entry 1 is damaged: `key` must be 16 hexadecimal digits"),
        (_edited(threads=0), ">= 1 - at `threads`"),
        (_edited(tuned_us=float("nan")), "at `tuned_us`"),
        (_edited(config={"tile": [1]}), "got `array` - at `config"),
        (_edited(target="gpu"), "`target` must be like"),
        (_edited(backend=None), "missing required field `backend`"),
        (ENCODERS["json"]([BASE, replace(BASE, count=2)]), "entry 2: an earlier entry has the same key"),
        (ENCODERS["json"]([BASE])[:-20], "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (ENCODERS["csv"]([BASE]).replace(b",20.0,", b',"20,5",'), "db:2: default_us must be a number"),
        (ENCODERS["parquet"]([BASE])[:-20], "damaged"),
        (_edited().decode().encode("utf-16"), "save it as UTF-8"),
        (b"", "not a tuning database"),
        (b'{"format_version": 1}', "not a tuning database"),
        (b"conv -n 1\n", "not a tuning database"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, message):
    with pytest.raises(farm.FarmError, match=message):
        decode(data, "db")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(reading.MAX_DATABASE_BYTES + 1)
    with pytest.raises(farm.FarmError, match="at most 256 MiB"):
        read_database(tmp_path / "huge.json")
