"""The files of a cache: their format, damage, rival writers and pruning."""

import json
import os
import random
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.commands.cache import inventory
from farm.core.errors import FarmError
from farm.store.cache.cached_kernel import Damaged, decode, encode, entry_name
from farm.store.cache.folder import Cache
from farm.store.cache.lookup import Miss, find
from tests.command_line import ROOT, farm, json_lines

FIXTURE = ROOT / "tests" / "fixtures" / "cache-v1"
INGREDIENTS = {
    "key": "0123456789abcdef",
    "backend": "toy",
    "implementation": "torch",
    "config": {},
    "knobs": {"level": 0},
    "code": "aa",
    "backend_code": "bb",
    "target": "cpu:x86_64-avx2",
    "threads": 1,
    "compiler": {"toy": "1"},
}


@pytest.fixture
def cache(tmp_path):
    return Cache.create(tmp_path / "cache")


def put(cache, content=b"code", days_ago=0, **changes):
    (artifact := cache.root.parent / "artifact").mkdir(exist_ok=True)
    (artifact / "binary").write_bytes(content)
    name = entry_name(INGREDIENTS | changes)
    cache.put(name, encode("gemm -m 1 -n 1 -k 1", INGREDIENTS | changes, artifact, 1.0))
    os.utime(cache.path(name), (time.time() - 86_400 * days_ago,) * 2)
    return name


def rewritten(cache, name, **changes):
    with zipfile.ZipFile(cache.path(name)) as archive:
        files = {each: archive.read(each) for each in archive.namelist()}
    files["manifest.json"] = json.dumps(json.loads(files["manifest.json"]) | changes)
    with zipfile.ZipFile(cache.path(name), "w") as archive:
        for each, content in files.items():
            archive.writestr(each, content)


def test_the_first_format_still_opens(tmp_path):
    cache = Cache(shutil.copytree(FIXTURE, tmp_path / "cache"))
    (name,) = cache.names()
    assert list(cache.read(name).files) == ["module.vmfb"]
    (listed,) = json_lines(farm("cache", "list", cache.root, "--format", "json", cwd=tmp_path).stdout)
    assert (listed["backend"], listed["target"], listed["damage"]) == ("iree", "rocm:gfx942", None)
    assert listed["command"] == "MIOpenDriver gemm -m 16 -n 16 -k 16"


def test_the_second_format_keeps_empty_folders(cache, tmp_path):
    (tmp_path / "artifact/hollow/inner").mkdir(parents=True)
    stored = Cache(FIXTURE.with_name("cache-v2"))
    name = put(cache)
    assert stored.names() == [name]
    for source, folder in ((cache, tmp_path / "new"), (stored, tmp_path / "old")):
        source.read(name).extract(folder)
        assert (folder / "hollow/inner").is_dir() and (folder / "binary").read_bytes() == b"code"
    rewritten(cache, name, empty_folders=["../outside"])
    with pytest.raises(Damaged, match="outside the entry"):
        cache.read(name)


def test_damage_is_noticed_or_changes_nothing_that_runs(cache):
    rng = random.Random(0)
    name = put(cache, content := rng.randbytes(300))
    sound, noticed = cache.path(name).read_bytes(), 0
    for _ in range(2000):
        at = rng.randrange(len(sound))
        data = sound[:at] + (bytes([sound[at] ^ 1 << rng.randrange(8)]) + sound[at + 1 :]) * (
            rng.random() < 0.8
        )
        try:
            entry = decode(name, data)
        except Damaged:
            noticed += 1
        else:
            assert (entry.files, entry.key_fields) == ({"binary": content}, INGREDIENTS)
    assert noticed > 1500


def test_an_entry_under_another_name_is_not_served(cache):
    other = entry_name(INGREDIENTS | {"threads": 2})
    shutil.copy(cache.path(put(cache)), cache.path(other))
    assert cache.get(other) is None


@pytest.mark.parametrize(
    ("here", "verdict", "reason"),
    [
        (
            {"target": "rocm:gfx942", "threads": None},
            "miss",
            "built for cpu:x86_64-avx2, and this is rocm:gfx942",
        ),
        ({"threads": 4}, "miss", "built for 1 thread, and this uses 4"),
        ({"implementation": "mine", "code": "cc"}, "miss", "built from the implementation torch, not mine"),
        ({"config": {"toy.level": 1}, "knobs": {"level": 1}}, "miss", "toy.level was unset and is 1 here"),
        ({"code": "cc"}, "stale", "the code of the implementation torch has changed"),
        ({"backend_code": "cc"}, "stale", "the code of the toy backend has changed"),
        ({"compiler": {"toy": "2"}}, "stale", "toy was 1 and is 2 here"),
        ({"backend": "other"}, "miss", "it was never built"),
        ({"key": "f" * 16}, "miss", "it was never built"),
    ],
)
def test_each_ingredient_makes_a_miss_that_the_nearest_entry_explains(cache, here, verdict, reason):
    put(cache)
    put(cache, target="cuda:sm_80")
    assert find(cache, INGREDIENTS).files == {"binary": b"code"}
    with pytest.raises(Miss) as miss:
        find(cache, INGREDIENTS | here)
    assert (miss.value.verdict, str(miss.value)) == (verdict, reason)


def test_readers_never_see_part_of_an_entry_while_writers_race(cache):
    versions = [
        cache.path(put(cache, random.Random(seed).randbytes(200_000))).read_bytes() for seed in range(3)
    ]
    (name,) = cache.names()
    with ThreadPoolExecutor(3) as pool:
        writers = [
            pool.submit(lambda data: [cache.put(name, data) for _ in range(50)], each) for each in versions
        ]
        while not all(writer.done() for writer in writers):
            assert cache.path(name).read_bytes() in versions
    assert all(writer.result() for writer in writers) and not cache.partial_names()


def pruned(cache, **rules):
    rules = {"stale": (), "unused_days": None, "most_bytes": None, "dry_run": False} | rules
    return [reason for _, reason in inventory.prune(cache, **rules)]


def test_pruning_goes_by_last_use(cache):
    new, used, old, oldest = (put(cache, days_ago=10 * age, threads=age + 1) for age in range(4))
    assert pruned(cache) == []
    assert pruned(cache, unused_days=25, dry_run=True) == ["unused"] and oldest in cache.names()
    assert pruned(cache, unused_days=25) == ["unused"] and set(cache.names()) == {new, used, old}
    os.utime(cache.path(new), (time.time() - 60,) * 2)
    cache.get(old)
    assert pruned(cache, most_bytes=2.5 * cache.path(new).stat().st_size) == ["over the size"]
    assert set(cache.names()) == {new, old}


def test_pruning_takes_damage_and_leftovers_but_nothing_that_may_be_sound(cache):
    damaged, later = put(cache), put(cache, threads=2)
    cache.path(damaged).write_bytes(b"PK")
    rewritten(cache, later, format_version=3)
    abandoned, in_progress = (cache.path(f"{later}.{digit * 8}.partial") for digit in "01")
    foreign = cache.path(later).with_name("notes.txt")
    for path in (abandoned, in_progress, foreign):
        path.touch()
    os.utime(abandoned, (0, 0))
    assert pruned(cache) == ["damaged"]
    assert set(foreign.parent.iterdir()) == {cache.path(later), in_progress, foreign}
    assert "format version 3" in inventory.items(cache)[0].damage


def test_places_that_are_no_cache_are_named(tmp_path):
    (tmp_path / "file").touch()
    for place, words in ((tmp_path / "file", "not a folder"), ("s3://bucket/cache", "is a URI")):
        with pytest.raises(FarmError, match=words):
            Cache.create(place)
    assert "there is no cache at" in farm("cache", "prune", "absent", cwd=tmp_path, expect=2).stderr
