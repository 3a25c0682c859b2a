"""`farm export --format vllm` and `sglang`, from runs with planted rows and a package of a few files."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from farm.commands.export_sources import write_export
from farm.core.candidate import config_text
from farm.core.errors import FarmError
from farm.core.records import as_json
from farm.core.serving import Installation, RequestedFile, parse_path
from tests.synthetic_runs import row, tuning_rows, write_run

MOE, DOWN = "E=8,N=96,device_name=GPU.json", "E=8,N=96,device_name=GPU_down.json"
PRODUCT = "N=256,K=128,device_name=GPU(1),dtype=fp8_w8a8,block_shape=[128, 128].json"
OTHER = "E=64,N=512,device_name=GPU.json"
PRESENT = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_K": 128}
FAST, FASTER = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_K": 64}, {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_K": 64}
PAIR = FAST | {"down_BLOCK_SIZE_K": 32}


class Project:
    """A Project has a package for one serving engine, runs that tuned it, and a folder for the export."""

    def __init__(self, root, engine):
        self.root, self.engine, self.runs = root, engine, 0
        self.out, self.package = root / "it's $out", root / "site packages" / engine
        self.versions = [self.package / "moe/configs" / name for name in ("triton_3_1_0", "triton_3_8_0")]
        for folder in (*self.versions, self.package / "gemm/configs"):
            folder.mkdir(parents=True)
            (folder / OTHER).write_text(json.dumps({1: PRESENT}))
        (self.package / "__init__.py").touch()

    def tune(self, names, winners, *, version="triton_3_9_0", rows=(), columns=(), **record):
        """Writes a run of the counts 64, 1 and 8, in which `winners` were confirmed and passed at their ends."""
        files, rows = [], list(rows)
        for name in names:
            is_moe = name.startswith("E=")
            shipped = self.package / ("moe" if is_moe else "gemm") / "configs"
            logged = shipped / version if is_moe and self.engine == "sglang" else shipped
            file = parse_path(str(logged / name), self.engine)
            keys = {count: row(f"{file.layer_name} {count}")["key"] for count in (64, 1, 8)}
            installation = Installation(
                version="1", triton_version="3.9.0", package=str(self.package), shipped_folder=str(shipped)
            )
            facts = {
                "installation": installation,
                "present": dict.fromkeys(keys, PRESENT),
                "checked": winners,
            }
            files.append(replace(RequestedFile(**vars(file), keys=keys, **facts), **record))
            for count in keys if file.kernel != "moe_down" or len(names) == 1 else ():
                rows += self._search(file, count, winners.get(count), dict(columns))
        self.runs += 1
        manifest = {"plan": "tune", "config_files": json.loads(json.dumps(as_json(files)))}
        run = write_run(self.root / f"run-{self.runs}", rows, settings={"repeats": 1}, **manifest)
        stored = json.loads((run / "run.json").read_text()) | {"created": f"2030-01-0{self.runs}T00:00:00Z"}
        (run / "run.json").write_text(json.dumps(stored))
        return run

    def _search(self, file, count, winner, columns):
        op = "routed_moe" if file.E else "scaled_mm"
        columns = {"op": op, "implementation": self.engine, "checked_calls": 999} | columns
        time_us = 50 if winner else 200
        command = f"{file.layer_name} {count}"
        rows = tuning_rows(command, default_us=100, searched_us=time_us, confirmed_us=time_us, **columns)
        for own in rows if winner else rows[:3]:
            config = (winner or {"BLOCK_SIZE_M": 256}) if own["role"] == "candidate" else PRESENT
            yield own | {"config": config_text(config)}

    def wrong_row(self, config):
        columns = {"op": "routed_moe", "implementation": self.engine, "config": config_text(config)}
        return row("an end of a range", status="mismatch", stage="range", role="candidate", race=1, **columns)

    def export(self, *runs, out=None, form=None, **options):
        sources, output = list(map(str, runs)), str(out or self.out)
        return write_export(sources, output, form or self.engine, "results", None, [], **options).advice

    def written(self):
        files = [file for file in self.out.rglob("*") if file.is_file() and file.resolve() == file]
        return {str(file.relative_to(self.out)): json.loads(file.read_text()) for file in files}

    def shipped(self):
        return {file: file.is_file() and file.read_bytes() for file in self.package.rglob("*")}


@pytest.fixture
def vllm(tmp_path):
    return Project(tmp_path.resolve(), "vllm")


@pytest.fixture
def sglang(tmp_path):
    return Project(tmp_path.resolve(), "sglang")


def run_commands(advice, then="true"):
    commands = [line for line in advice.splitlines() if line.startswith(("  export ", "  cp ", "  mkdir "))]
    done = subprocess.run(
        ["sh", "-ec", "\n".join([*commands, then])], capture_output=True, text=True, check=True
    )
    return done.stdout


def test_the_files_hold_the_winners_in_order_and_the_printed_commands_work(vllm):
    before = vllm.shipped()
    advice = vllm.export(vllm.tune([MOE, PRODUCT], {8: FAST}))
    assert {name: list(entries.items()) for name, entries in vllm.written().items()} == {
        name: [("1", PRESENT), ("8", FAST), ("64", PRESENT)] for name in (MOE, PRODUCT)
    }
    assert vllm.shipped() == before and "a winner at 1 of 3 token counts" in advice
    assert "The entry for 64 tokens also serves every larger batch" in advice
    assert run_commands(advice, "printenv VLLM_TUNED_CONFIG_FOLDER") == f"{vllm.out}\n"
    assert vllm.shipped().keys() - before.keys() == {vllm.package / "gemm/configs" / PRODUCT}


@pytest.mark.parametrize(
    "changes",
    [
        {"checked": {}},
        {"checked": {8: FASTER}},
        {"columns": {"checked_calls": 2}},
        {"columns": {"implementation": "torch"}},
        {"columns": {"backend": "inductor"}},
    ],
    ids=str,
)
def test_a_winner_without_all_its_evidence_gives_way_to_the_present_choice(vllm, changes):
    vllm.export(vllm.tune([MOE], {1: FASTER}), vllm.tune([MOE], {8: FAST}, **changes))
    assert vllm.written()[MOE] == {"1": FASTER, "8": PRESENT, "64": PRESENT}


def test_a_file_without_a_winner_is_written_only_to_take_back_a_wrong_config(vllm, caplog):
    with pytest.raises(FarmError, match="no config is known to beat"):
        vllm.export(in_vain := vllm.tune([PRODUCT], {}))
    assert not vllm.out.exists()
    vllm.export(in_vain, earlier := vllm.tune([MOE], {8: FAST}))
    assert list(vllm.written()) == [MOE] and f"{PRODUCT} is left out: it has no winner" in caplog.text
    vllm.export(earlier, vllm.tune([MOE], {}, rows=[vllm.wrong_row(FAST)]))
    assert vllm.written()[MOE]["8"] == PRESENT


def test_runs_are_merged_and_a_wrong_answer_in_any_of_them_bars_a_config(vllm, caplog):
    first = vllm.tune([MOE], {1: FASTER, 8: FAST})
    second = vllm.tune([MOE], {64: FASTER}, rows=[vllm.wrong_row(FAST)])
    vllm.export(first)
    vllm.export(first, second)
    assert vllm.written() == {MOE: {"1": FASTER, "8": PRESENT, "64": FASTER}}
    assert "1 winner left out: it gave a wrong answer" in caplog.text


def test_a_wrong_present_choice_is_never_written(vllm, caplog):
    with pytest.raises(FarmError, match="no file has a right config"):
        vllm.export(vllm.tune([MOE], {8: FAST}, wrong_present={1: "it crashed"}))
    vllm.export(vllm.tune([MOE, PRODUCT], {8: FAST}, rows=[vllm.wrong_row(PRESENT)]))
    assert list(vllm.written()) == [PRODUCT] and caplog.text.count(f"{MOE} is left out") == 2


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({"columns": {"timer": "interpreter"}}, {}, "ran under Triton's interpreter"),
        ({}, {"form": "sglang"}, "tuned vLLM's kernels, and not SGLang's; pass --format vllm"),
        ({"installation": None}, {}, "stopped before it asked vLLM"),
        ({"name": "../" + MOE}, {}, "is damaged"),
        ({}, {"max_configs": 2}, "--max-configs is for"),
    ],
)
def test_a_run_that_cannot_give_the_files_is_refused_with_the_reason(vllm, changes, options, reason):
    with pytest.raises(FarmError, match=reason):
        vllm.export(vllm.tune([MOE], {8: FAST}, **changes), **options)
    assert not vllm.out.exists()


def test_a_second_export_loses_nothing(vllm):
    vllm.export(vllm.tune([MOE], {8: FAST}))
    vllm.export(vllm.tune([PRODUCT], {1: FAST}))
    vllm.export(more := vllm.tune([MOE], {1: FASTER, 8: FAST}))
    before = vllm.written()
    assert before[MOE]["1"] == FASTER and before[PRODUCT]["1"] == FAST
    with pytest.raises(FarmError, match="is not replaced: it has other configs for 1 tokens"):
        vllm.export(other := vllm.tune([PRODUCT, MOE], {1: FAST, 8: FAST}))
    assert vllm.written() == before
    vllm.export(other, replace=True)
    assert vllm.written()[MOE]["1"] == FAST
    (vllm.out / MOE).write_text("my notes")
    with pytest.raises(FarmError, match="is not replaced"):
        vllm.export(more)


@pytest.mark.parametrize("way", ["folder", "link to the folder", "link to a file", "another installation"])
def test_nothing_is_written_into_a_package(vllm, way):
    run, inside = vllm.tune([MOE], {8: FAST}), vllm.package / "moe/configs"
    if way == "another installation":
        vllm.package = shutil.copytree(vllm.package, vllm.root / "other/sglang")
        inside = vllm.package / "new"
    elif way == "link to the folder":
        vllm.out.symlink_to(inside)
    elif way == "link to a file":
        vllm.out.mkdir()
        (vllm.out / MOE).symlink_to(inside / MOE)
    before = vllm.shipped()
    with pytest.raises(FarmError, match="never writes into a serving engine's package"):
        vllm.export(run, out=vllm.out if "link" in way else inside, replace=True)
    assert vllm.shipped() == before


def test_sglang_keeps_its_shipped_files_in_sight_even_beside_a_new_one(sglang):
    (sglang.versions[1] / MOE).write_text(json.dumps({1: PRESENT}))
    before = sglang.shipped()
    for version in ("triton_3_9_0", "triton_3_8_0", "triton_3_8_0"):
        advice = sglang.export(sglang.tune([MOE, DOWN], {8: PAIR}, version=version))
        assert sglang.shipped() == before and "export SGLANG_MOE_CONFIG_DIR=" in advice
        for file in (file for folder in sglang.versions for file in folder.iterdir()):
            assert (sglang.out / "configs" / file.parent.name / file.name).is_file()
        first, down = (sglang.written()[f"configs/{version}/{name}"] for name in (MOE, DOWN))
        assert (first["8"], down["8"]) == (FAST, {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_K": 32})
        assert first["1"] == down["1"] == PRESENT
    assert len(sglang.written()) == 4


def test_without_sglang_the_export_gives_one_command_and_no_variable(sglang):
    run = sglang.tune([MOE, DOWN, PRODUCT], {8: FAST})
    sglang.package.rename(sglang.root / "away")
    advice = sglang.export(run)
    assert "export SGLANG" not in advice and not any(path.is_symlink() for path in sglang.out.rglob("*"))
    (sglang.root / "away").rename(sglang.package)
    before = sglang.shipped()
    run_commands(advice)
    added = {str(path.relative_to(sglang.package)) for path in sglang.shipped().keys() - before.keys()}
    version = "moe/configs/triton_3_9_0"
    assert added == {version, f"{version}/{MOE}", f"{version}/{DOWN}", f"gemm/configs/{PRODUCT}"}


@pytest.mark.parametrize(
    ("asked", "winner", "expected"),
    [
        (MOE, FAST, {MOE: FAST}),
        (MOE, PAIR, {MOE: FAST, DOWN: FAST | {"BLOCK_SIZE_K": 32}}),
        (DOWN, PRESENT | {"down_BLOCK_SIZE_K": 32}, {DOWN: PRESENT | {"BLOCK_SIZE_K": 32}}),
    ],
)
def test_one_file_of_a_pair_fits_the_other_that_the_server_loads(sglang, asked, winner, expected):
    sglang.export(sglang.tune([asked], {8: winner}))
    assert {path.rpartition("/")[2]: entries["8"] for path, entries in sglang.written().items()} == expected


def test_a_down_file_takes_no_winner_that_needs_another_first_file(sglang, caplog):
    with pytest.raises(FarmError, match="nothing to export"):
        sglang.export(sglang.tune([DOWN], {8: PAIR}))
    assert "it needs another first file" in caplog.text


def test_a_down_file_is_refused_beside_a_first_file_that_it_was_not_tuned_with(sglang):
    sglang.export(sglang.tune([MOE], {8: FAST}))
    with pytest.raises(FarmError, match="is not the file that"):
        sglang.export(sglang.tune([DOWN], {8: PRESENT | {"down_BLOCK_SIZE_K": 32}}))
