"""Which kernels `farm cache build` takes from each kind of source."""

import json

import pytest

from farm.commands.cache.request import open_request, parse_target
from farm.core.environment import Place
from farm.core.errors import FarmError
from farm.store.runs.schema import encode_part
from tests.checks import only_case
from tests.compilers import needs_iree
from tests.databases import entry, write_database

pytestmark = needs_iree

SMALL, LARGE, WRONG = (f"MIOpenDriver gemm -m {m} -n 512 -k 512" for m in (1, 512, 2))
TILED = {"iree.tile": "6x64"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.txt").write_text(f"{SMALL}\n{LARGE}\n")
    return tmp_path


def planned(*sources, targets=(), **flags):
    with open_request(sources, targets, None, flags) as request:
        jobs = [job.on(Place("cpu:here", "", 1)) for job in request.jobs]
        return [(job.command, job.candidate.backend, job.candidate.config) for job in jobs]


def row(command, backend, time, config=None, count=1):
    return {
        "key": only_case(command).key,
        "command": command,
        "count": count,
        "file": "list.txt",
        "line": 1,
        "threads": 2,
        "backend": backend,
        "implementation": "torch",
        "config": json.dumps(config or {}),
        "status": "ok" if time else "mismatch",
        "median_us": time,
    }


def test_a_list_gets_every_compiler_that_can_serve_its_target_and_the_costliest_case_first():
    assert planned("list.txt") == [
        (line, name, {}) for line in (LARGE, SMALL) for name in ("inductor", "iree")
    ]
    assert {backend for _, backend, _ in planned("list.txt", targets=["gfx942"])} == {"iree"}


def test_a_run_gives_what_passed_as_it_ran_and_the_costliest_first(folder):
    rows = [
        *(row(LARGE, "eager", 50.0), row(LARGE, "iree", 90.0, TILED), row(LARGE, "iree", 91.0, TILED)),
        *(row(WRONG, "eager", 70.0), row(WRONG, "iree", None)),
        row(SMALL, "iree", 1.0, count=100),
    ]
    (folder / "copy.parquet").write_bytes(encode_part(rows))
    assert planned("copy.parquet") == [(SMALL, "iree", {}), (LARGE, "iree", TILED)]
    assert planned("copy.parquet", backend="inductor") == [
        (line, "inductor", {}) for line in (SMALL, WRONG, LARGE)
    ]
    for flags, threads in (({}, 2), ({"threads": 1}, 1)):
        with open_request(["copy.parquet"], [], None, flags) as request:
            assert request.settings.threads == threads


def test_a_tuning_database_gives_the_winners_that_need_compiling(folder):
    entries = entry(SMALL, TILED, backend="iree", target="cpu:here"), entry(LARGE, target="cpu:here")
    database = write_database(folder / "db.json", *entries)
    assert planned(tuning_db=database) == planned("list.txt", tuning_db=database) == [(SMALL, "iree", TILED)]
    with_the_rest = planned("list.txt", tuning_db=database, backend="inductor")
    assert with_the_rest == [(LARGE, "eager", {}), (SMALL, "iree", TILED)]


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("list.txt", {"backend": "eager"}, "compiles nothing"),
        ("list.txt", {"backend": "ire"}, "unknown backend ire"),
        ("list.txt", {"targets": ["h100"]}, "--target takes an architecture"),
        ("absent.txt", {}, "absent.txt"),
        ("nightly", {}, "no run named nightly"),
        ("db.parquet", {}, "goes after --tuning-db"),
        ("failed.parquet", {}, "no row that passed"),
        ("cut.parquet", {}, "cannot read cut.parquet"),
        ("model.py", {}, "model.py:FUNCTION"),
        ("absent.py:make", {}, "no such file"),
        ("model.py:make", {"targets": ["gfx942"]}, "this machine only"),
    ],
)
def test_mistakes_are_named(folder, source, options, words):
    write_database(folder / "db.parquet", entry())
    (folder / "failed.parquet").write_bytes(part := encode_part([row(WRONG, "iree", None)]))
    (folder / "cut.parquet").write_bytes(part[:100])
    (folder / "model.py").touch()
    with pytest.raises(FarmError, match=words):
        planned(source, **options)


def test_targets_are_taken_with_or_without_their_kind():
    spellings = ["gfx90a", "GFX90A", "rocm:gfx90a", "sm_80", "x86_64-avx2"]
    assert [*map(parse_target, spellings)] == [*["rocm:gfx90a"] * 3, "cuda:sm_80", "cpu:x86_64-avx2"]
