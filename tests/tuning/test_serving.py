"""The search for a serving engine's files, through the real command, with planted times."""

import functools
import importlib.util
import json
import math
from statistics import geometric_mean
from unittest import mock

import pytest

import farm
from farm.cli.tuning_report import print_tuning_report
from farm.commands import plan, serving_run
from farm.commands.two_sides.matching import match_sides, plan_side
from farm.core.command_line import farm_command
from farm.core.errors import FarmError
from farm.core.manifest import InputFile, RunSetup
from farm.core.serving import TOKEN_COUNTS, Installation, entry_for
from farm.core.settings import Settings
from farm.engine import session
from farm.store.runs.reading import find_run
from farm.tuning.outcomes import outcomes
from tests import command_line
from tests.planted_serving import PRESENT, PlantedServer

MODEL = {
    "hidden_size": 128,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "torch_dtype": "float16",
}
NAME = "E=8,N=64,device_name=NVIDIA_H200.json"
MISSING = "Performance might be sub-optimal! Config file not found at"
FOLDER = "/sglang/srt/layers/moe/moe_runner/triton_utils/configs/triton_3_9_0"
VLLM = f"Using default MoE config. {MISSING} /vllm/model_executor/layers/fused_moe/configs/{NAME}"
FIRST = f"Using default MoE kernel config. {MISSING} {FOLDER}/{NAME}"
DOWN = f"Down MoE config file not found at {FOLDER}/{NAME[:-5]}_down.json; reusing the tuned up-projection config"
FAST = PRESENT | {"BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 3}
NEXT = FAST | {"GROUP_SIZE_M": 5}


@pytest.fixture
def tune(tmp_path):
    (model := tmp_path / "config.json").write_text(json.dumps(MODEL))

    def tune(server, *lines, **settings):
        (log := tmp_path / "server.log").write_text("\n".join(lines or [VLLM]) + "\n")
        return server.tune(log, model, tmp_path / "results", **settings)

    return tune


@pytest.fixture
def server_with(tmp_path):
    """Its serving engine ships FAST and NEXT, which lie outside the space. Other configs are slower than PRESENT."""
    (folder := tmp_path / "shipped").mkdir()
    (folder / "E=16,N=64,device_name=NVIDIA_H100.json").write_text(json.dumps({"1": FAST, "64": NEXT}))
    installation = Installation(version="1", triton_version="3.9.0", package="/p", shipped_folder=str(folder))

    def make(fault=lambda tokens, config: None, **options):
        def microseconds(file, tokens, config):
            usual = 50 if config == FAST else 70 if config == NEXT else 100 if config == PRESENT else 200
            return fault(tokens, config) or usual

        return PlantedServer(microseconds, **{"installation": lambda file: installation} | options)

    return make


def product_us(tokens, entry, shift=0):
    """Each size has a best value that grows with the tokens, and the knobs act partly together."""
    load = math.log2(tokens)
    m, n, k = (math.log2(entry[f"BLOCK_SIZE_{axis}"]) for axis in "MNK")
    cost = 0.12 * (m - min(max(load - 2, 4), 7)) ** 2 + 0.1 * (n - 6 - (load > 6) - shift) ** 2
    cost += 0.08 * (k - 7 + shift) ** 2 + 0.04 * abs(entry["num_stages"] - 4 + shift)
    cost += 0.1 * ((entry["num_warps"] == 8) != (m + n > 13)) + 0.03 * (entry["GROUP_SIZE_M"] != 16)
    return 10 * (1 + tokens / 64) * (1 + cost)


def layer_us(file, tokens, config):
    first, second = entry_for("moe", config), entry_for("moe_down", config)
    for entry in (first, second):
        stage_bytes = 2 * entry["BLOCK_SIZE_K"] * (entry["BLOCK_SIZE_M"] + entry["BLOCK_SIZE_N"])
        if stage_bytes * entry["num_stages"] > 232_448:
            return "unsupported"
    return product_us(tokens, first) + product_us(tokens, second, shift=1)


@pytest.mark.slow
def test_a_layer_with_two_products_comes_near_the_best_within_1200_trials(tune):
    run = tune(PlantedServer(layer_us), FIRST, DOWN)
    first, down = run.manifest.config_files
    rows = run.rows().to_pylist()

    assert len({(row["key"], row["config"]) for row in rows}) <= 1200
    assert {row["implementation"] for row in rows} == {"sglang"}
    assert tuple(sorted(first.checked)) == TOKEN_COUNTS
    assert first.checked == down.checked
    # No config has less than the cost 0 in both products.
    excess = [layer_us(first, count, config) / (20 + count / 3.2) for count, config in first.checked.items()]
    assert geometric_mean(excess) < 1.05
    assert max(excess) < 1.15
    assert layer_us(first, 1, PRESENT) > 1.5 * layer_us(first, 1, first.checked[1])
    assert not run.manifest.ranges
    assert not run.manifest.config_tables


def test_a_shipped_config_wins_as_it_is_and_is_checked_at_its_ends(tune, server_with, capsys, caplog):
    caplog.set_level("INFO", "farm")
    run = tune(server := server_with(), tokens=(4, 64), trials=3)
    (file,) = run.manifest.config_files

    assert file.checked == {4: FAST, 64: FAST}
    assert file.present == {4: PRESENT, 64: PRESENT}
    assert {tokens for tokens, config in server.launched if config == FAST} == {1, 4, 34, 35, 64, 8192}
    assert [(outcome.verdict, outcome.default.config) for outcome in outcomes(run)] == [("win", PRESENT)] * 2
    assert run.manifest.settings.timer == "graph"
    assert "nothing to gain" not in caplog.text
    print_tuning_report(run)
    assert capsys.readouterr().out.endswith(f"farm export {run.location} --format vllm -o configs\n")


@pytest.mark.parametrize(
    ("at", "status", "expected"),
    [
        (8192, "mismatch", {4: NEXT, 64: NEXT}),
        (8192, "crash", {4: FAST, 64: NEXT}),
        (34, "unsupported", {4: NEXT, 64: FAST}),
        (64, "mismatch", {4: NEXT, 64: NEXT}),
    ],
)
def test_a_runner_up_replaces_a_winner_that_fails_elsewhere(tune, server_with, at, status, expected):
    server = server_with(lambda tokens, config: (tokens, config) == (at, FAST) and status)
    run = tune(server, tokens=(4, 64), trials=3)

    assert run.manifest.config_files[0].checked == expected
    assert [outcome.winner.config for outcome in outcomes(run)] == list(expected.values())
    assert {(1, "ok"), (8192, "ok")} <= {
        (int(row["command"].split()[2]), row["status"]) for row in run.rows().to_pylist()
    }


def test_the_present_choice_stays_if_every_faster_config_fails_at_an_end(tune, server_with):
    run = tune(
        server_with(lambda tokens, config: tokens == 1 and config != PRESENT and "error"), tokens=4, trials=3
    )
    (file,), (outcome,) = run.manifest.config_files, outcomes(run)

    assert (file.checked, file.wrong_present) == ({}, {})
    assert (outcome.verdict, outcome.winner.config) == ("dropped", PRESENT)
    assert outcome.why_dropped == "it ended with error at 1 token"


def test_a_winner_whose_end_cannot_be_checked_is_not_exported(tune, server_with):
    server = server_with()
    usual = server.rows

    def rows(job, kind):
        if "--tokens 8192" not in getattr(job, "command", ""):
            return usual(job, kind)
        return job.row() | {"kind": kind, "status": "out_of_memory", "message": "too large"}

    server.rows = rows
    run = tune(server, tokens=(4, 64), trials=2)

    assert run.manifest.config_files[0].checked == {4: FAST}
    assert outcomes(run)[1].why_dropped == "it could not be checked at 8,192 tokens (out_of_memory)"


def test_a_slower_config_replaces_a_present_choice_that_is_wrong_at_an_end(tune):
    def microseconds(file, tokens, config):
        return 200 if config != PRESENT else "mismatch" if tokens == 8192 else 100

    run = tune(server := PlantedServer(microseconds), tokens=(4, 64), trials=2)
    (file,) = run.manifest.config_files

    assert file.wrong_present == dict.fromkeys((4, 64), "it was wrong at 8,192 tokens")
    assert file.checked.keys() == {4, 64}
    assert PRESENT not in file.checked.values()
    assert (8192, file.checked[64]) in server.launched
    assert {outcome.verdict for outcome in outcomes(run)} == {"no_default"}
    assert not server.tuning.ok


def test_configs_that_cannot_launch_never_reach_the_gpu(tune, server_with):
    server = server_with(lambda tokens, config: config == FAST and "unsupported", spare_cpus=2)
    run = tune(server, tokens=4, trials=3)

    assert ("cpu", FAST) in server.compiled
    assert (4, FAST) not in server.launched
    assert run.manifest.config_files[0].checked == {4: NEXT}


@pytest.mark.parametrize(("line", "is_down"), [(FIRST, False), (DOWN, True)])
def test_only_the_product_that_lacks_a_file_is_tuned(tune, line, is_down):
    present = PRESENT | {f"down_{name}": value for name, value in FAST.items() if name != "BLOCK_SIZE_M"}
    server = PlantedServer(layer_us, present=lambda file, tokens: present)
    tune(server, line, tokens=8, trials=8)

    def values(of_down):
        return {
            frozenset(item for item in config.items() if item[0].startswith("down_") == of_down)
            for _, config in server.launched
        }

    assert (len(values(not is_down)), len(values(is_down))) == (1, 9)


def test_an_interrupted_run_has_checked_winners_and_goes_on(tune, server_with, tmp_path):
    def interrupt(progress):
        if len({json.dumps(config) for _, config in server.launched}) > 22:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(server := server_with(), tokens=4, trials=36, on_progress=interrupt)
    stopped = find_run("moe", tmp_path / "results")
    assert stopped.manifest.config_files[0].checked == {4: FAST}
    assert [outcome.verdict for outcome in outcomes(stopped)] == ["win"]

    with pytest.raises(FarmError, match=r"vLLM was 1 and is now 1\.0"):
        tune(PlantedServer(layer_us), tokens=4, trials=36, resume=True)
    # The export has been installed meanwhile.
    run = tune(server_with(present=lambda file, tokens: FAST), tokens=4, trials=36, resume=True)
    (file,), (outcome,) = run.manifest.config_files, outcomes(run)
    assert (file.present, file.checked, outcome.trials.total) == ({4: PRESENT}, {4: FAST}, 36)


def test_a_spent_budget_leaves_the_present_choice(tune, server_with):
    run = tune(server_with(), tokens=(4, 64), budget=1e-6)
    (file,) = run.manifest.config_files

    assert (file.checked, file.present) == ({}, {4: PRESENT, 64: PRESENT})
    assert run.manifest.cut_short == 2


def test_an_interpreted_run_has_no_winner(tune, server_with, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(serving_run, "is_interpreter_on", lambda: True)
    (tmp_path / "config.json").write_text(json.dumps(MODEL | {"torch_dtype": "bfloat16"}))
    run = tune(server_with(target="cpu:x", device_name="cpu"), tokens=4)

    assert set(run.rows()["dtype"].to_pylist()) == {"float16"}
    assert run.manifest.config_files[0].checked == {}
    assert [outcome.verdict for outcome in outcomes(run)] == ["unranked"]
    print_tuning_report(run)
    assert "farm export" not in capsys.readouterr().out


def test_another_gpu_is_refused_before_anything_runs(tune, server_with, tmp_path):
    with pytest.raises(FarmError, match=r"GPU NVIDIA_H200, but this run is on NVIDIA_L4"):
        tune(server := server_with(device_name="NVIDIA_L4"), tokens=4)
    assert not server.launched
    assert not (tmp_path / "results" / "moe").exists()

    # Only vLLM gives all kinds of H200 one name.
    with pytest.raises(FarmError, match="NVIDIA_H200_NVL"):
        tune(server_with(device_name="NVIDIA_H200_NVL"), FIRST, tokens=4)
    assert tune(server_with(device_name="NVIDIA_H200_NVL"), tokens=4, trials=1).state == "finished"


def test_without_a_log_the_gpu_names_the_file(tune, server_with, tmp_path):
    server = server_with(device_name="NVIDIA_H200_NVL")
    run = server.tune(None, tmp_path / "config.json", tmp_path / "results", engine="vllm", tokens=4, trials=1)

    assert [file.name for file in run.manifest.config_files] == [NAME]


@pytest.mark.parametrize(
    "flag", [{"implementation": "torch"}, {"backend": "inductor"}, {"allow_partly_wrong": True}]
)
def test_flags_that_would_spoil_the_files_are_refused(tune, server_with, flag):
    with pytest.raises(FarmError, match=f"leave --{next(iter(flag)).replace('_', '-')} out"):
        tune(server_with(), tokens=4, **flag)


def test_farm_run_times_the_present_choice(tune, server_with, tmp_path):
    (log := tmp_path / "server.log").write_text(VLLM)
    server = server_with()
    with mock.patch.object(
        session, "open_session", functools.partial(session.open_session, connect=server.cluster().connect)
    ):
        run = farm.run(
            log,
            model_config=tmp_path / "config.json",
            tokens=(4, 64),
            timer="events",
            results=tmp_path / "results",
            cache=tmp_path / "cache",
        )

    assert sorted(server.launched, key=str) == [(4, PRESENT), (64, PRESENT)]
    stored = find_run(run.location, "")
    assert set(stored.rows()["implementation"].to_pylist()) == {"vllm"}
    assert stored.manifest.settings.timer == "events"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [({}, "vllm"), ({"implementation": "vllm"}, "vllm"), ({"implementation": "torch"}, "torch")],
)
def test_every_plan_takes_the_kernel_of_the_log_unless_a_flag_names_another(tune, tmp_path, flags, expected):
    """`farm nightly` and `farm check` run the plan's jobs, and `farm ab` and `farm bisect` run those of the sides."""
    (log := tmp_path / "server.log").write_text(f"{VLLM}\ngemm -m 8 -n 8 -k 8\n")
    product, layer = farm.parse(log, model_config=tmp_path / "config.json", tokens=4).cases
    settings = Settings(**flags)
    side = plan_side([product, layer], settings, has_plugins=True)

    for jobs in (plan.measurements([product, layer], settings), *zip(*match_sides(side, side), strict=True)):
        assert [job.candidate.implementation for job in jobs] == [flags.get("implementation", ""), expected]


def test_an_mi300_that_the_log_does_not_name_gets_its_own_fp8_by_kind(tune, server_with, tmp_path):
    line = VLLM.replace("NVIDIA_H200", "AMD_Radeon_Graphics,dtype=fp8_w8a8")
    with pytest.raises(FarmError, match="add --kind gfx942"):
        tune(server_with(target="rocm:gfx942"), line, tokens=4)
    log, model = tmp_path / "server.log", tmp_path / "config.json"
    (case,) = farm.parse(log, model_config=model, tokens=4, kind="gfx942").cases
    assert "e4m3fnuz" in case.command


def test_the_command_that_repeats_a_pair_keeps_the_log():
    settings = Settings(model_config="config.json", new=("knob=num_warps=8",))
    run = RunSetup(settings=settings, environments={}, inputs=[InputFile("server.log")])
    assert farm_command({}, run).startswith("farm ab server.log --model-config config.json")


@pytest.mark.slow
@pytest.mark.skipif(importlib.util.find_spec("vllm") is not None, reason="vLLM is installed")
def test_a_check_of_a_log_fails_if_the_serving_engine_is_missing(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MODEL))
    (tmp_path / "server.log").write_text(VLLM)
    flags = ("--model-config", "config.json", "--tokens", 4)
    done = command_line.farm("check", "server.log", *flags, cwd=tmp_path, expect=1)
    assert "1 unsupported, no kernel of the serving engine could run" in done.stdout
