"""From a server's log to the files that the serving engine's own loader reads.

Without a GPU, no one run can do both halves. So the times of one tuning are planted, and another runs the real kernels
under Triton's interpreter.
"""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from farm.commands.export_sources import write_export
from farm.core.errors import FarmError
from farm.core.serving import TOKEN_COUNTS, Installation, entry_for
from farm.store.runs.reading import find_run
from tests.command_line import QUICK, ROOT, farm, process_options
from tests.planted_serving import PRESENT, tune_planted
from tests.serving.installed import engine_path

HERE = Path(__file__).parent
MISSING = "Performance might be sub-optimal! Config file not found at /srv/lib"
FP8 = "device_name=NVIDIA_H100_80GB_HBM3,dtype=fp8_w8a8,block_shape=[128,128].json"
VLLM_MOE, VLLM_PRODUCT = f"E=4,N=128,{FP8}", f"N=512,K=256,{FP8}"
SGLANG_MOE = "configs/triton_3_9_0/E=5,N=64,device_name=NVIDIA_A100-SXM4-80GB"
MOE_FOLDERS = {"vllm": "model_executor/layers/fused_moe", "sglang": "srt/layers/moe/moe_runner/triton_utils"}

GPUS = {"vllm": "NVIDIA H100 80GB HBM3", "sglang": "NVIDIA A100-SXM4-80GB"}
FILES = {
    "vllm": {"moe": VLLM_MOE, "block_fp8": VLLM_PRODUCT},
    "sglang": {"moe": f"{SGLANG_MOE}.json", "moe_down": f"{SGLANG_MOE}_down.json"},
}
WARNINGS = {
    "vllm": [
        f"WARNING Using default MoE config. {MISSING}/vllm/{MOE_FOLDERS['vllm']}/configs/{VLLM_MOE}",
        f"WARNING Using default W8A8 Block FP8 kernel config. {MISSING}/vllm/utils/configs/{VLLM_PRODUCT}",
    ],
    "sglang": [
        f"Using default MoE kernel config. {MISSING}/sglang/{MOE_FOLDERS['sglang']}/{path}, you can create them"
        for path in FILES["sglang"].values()
    ],
}
SIZES = {"num_experts_per_tok": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "dtype": "float16"}
MODELS = {
    "vllm": {
        "model_type": "qwen3_moe",
        "hidden_size": 256,
        "moe_intermediate_size": 256,
        "num_experts": 4,
        "head_dim": 128,
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    },
    "sglang": {
        "model_type": "glm4_moe",
        "hidden_size": 128,
        "moe_intermediate_size": 128,
        "n_routed_experts": 4,
        "n_shared_experts": 1,
    },
}
# On each of two ranks, a layer has these experts, width, hidden size and top-k.
LAYERS = {"vllm": (4, 128, 256, 2), "sglang": (5, 64, 128, 3)}


def save_inputs(folder, engine):
    lines = [f"[TP{rank}] {warning}\n" for warning in WARNINGS[engine] for rank in (0, 1)]
    (folder / "server.log").write_text("".join(lines))
    (folder / "config.json").write_text(json.dumps(SIZES | MODELS[engine]))
    return folder / "server.log", folder / "config.json"


def variables(engine):
    path = os.pathsep.join([str(ROOT), engine_path(engine)])
    return {"PYTHONPATH": path, "TRITON_INTERPRET": "1", "FARM_TEST_GPU": GPUS[engine]}


def written(folder):
    files = [file for file in folder.resolve().rglob("*") if file.is_file() and file.resolve() == file]
    return {str(file.relative_to(folder.resolve())): json.loads(file.read_text()) for file in files}


def planted_time(file, tokens, config):
    """Nothing beats the present choice above 1,024 tokens. Below, the best config changes from count to count."""
    if config == PRESENT:
        return 100.0
    best_rows = 16 << (tokens % 3)
    return 200.0 if tokens > 1024 else 50.0 + abs(config["BLOCK_SIZE_M"] - best_rows) / 8


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_loader_returns_the_intended_config_for_every_token_count(engine, tmp_path):
    package, writable = Path(engine_path(engine).split(os.pathsep)[0], engine), tmp_path / "copy" / engine
    (writable / "configs").mkdir(parents=True)

    def installation(file):
        own, folder = (writable, "") if file.kernel == "block_fp8" else (package, MOE_FOLDERS[engine])
        shipped = str(own / folder / "configs")
        return Installation(version="1", triton_version="3.9.0", package=str(own), shipped_folder=shipped)

    inputs = save_inputs(tmp_path, engine)
    run = tune_planted(*inputs, tmp_path / "results", planted_time, installation=installation, trials=6)
    advice = farm("export", "moe", "--format", engine, "-o", "my configs", cwd=tmp_path).stdout
    assert written(tmp_path / "my configs").keys() == set(FILES[engine].values())

    steps = [line for line in advice.splitlines() if line.startswith("  export ") or str(writable) in line]
    question = {"layer": LAYERS[engine], "product": (512, 256), "product_module": str(writable / "utils.py")}
    probe = [sys.executable, HERE / "loader_probe.py", engine, json.dumps(question), "answer.json"]
    script = "\n".join([*steps, 'exec "$@"'])
    subprocess.run(
        ["sh", "-ec", script, "sh", *probe], check=True, **process_options(tmp_path, variables(engine))
    )
    answer = json.loads((tmp_path / "answer.json").read_text())

    assert answer["shipped"], "the export has hidden a shipped file"
    nearest = [min(TOKEN_COUNTS, key=lambda count: abs(count - tokens)) for tokens in range(1, 8193)]
    assert {file.kernel for file in run.manifest.config_files} == FILES[engine].keys()
    for file in run.manifest.config_files:
        assert sorted(file.checked) == [count for count in TOKEN_COUNTS if count <= 1024]
        assert len(set(map(str, file.checked.values()))) > 1
        intended = {count: entry_for(file.kernel, file.checked.get(count, PRESENT)) for count in TOKEN_COUNTS}
        assert answer[file.kernel] == [intended[count] for count in nearest]
    if (
        engine == "sglang"
    ):  # The loader would hide a difference, by forcing the first file's value on the second.
        first, down = (written(tmp_path / "my configs")[path] for path in FILES[engine].values())
        assert all(first[count]["BLOCK_SIZE_M"] == down[count]["BLOCK_SIZE_M"] for count in first)


@pytest.mark.parametrize("wrong_at", [(), (16,), (8192,), (9,)])
def test_the_fastest_config_reaches_no_file_if_it_was_wrong_anywhere(wrong_at, tmp_path):
    """The counts are 1 and 16, so 9 and 8,192 tokens are only ends of a range. The first case is the control."""

    def microseconds(file, tokens, config):
        if config["BLOCK_SIZE_K"] != 256:
            return 100.0
        return "mismatch" if tokens in wrong_at else 10.0

    options = {"tokens": (1, 16), "trials": 1, "knob": ["BLOCK_SIZE_K=256"]}
    tune_planted(*save_inputs(tmp_path, "vllm"), tmp_path / "results", microseconds, **options)
    with pytest.raises(FarmError, match="no config is known to beat") if wrong_at else nullcontext():
        write_export(["moe"], str(tmp_path / "out"), "vllm", str(tmp_path / "results"), None, [])
    sizes = [entry["BLOCK_SIZE_K"] for file in written(tmp_path / "out").values() for entry in file.values()]
    assert sizes == ([] if wrong_at else [256] * 4)


@pytest.mark.parametrize(
    ("engine", "flags", "statuses"),
    [
        # vLLM's MoE caps the tile by itself, but its product reads the wrong scales.
        ("vllm", ["--knob", "BLOCK_SIZE_K=256"], {"routed_moe": {"ok"}, "scaled_mm": {"mismatch"}}),
        ("sglang", [], {"routed_moe": {"ok"}}),
    ],
)
def test_the_real_kernels_are_checked_but_not_exported_under_the_interpreter(
    engine, flags, statuses, tmp_path
):
    log, config = save_inputs(tmp_path, engine)
    flags = [
        *flags,
        "--plugin",
        HERE / f"{engine}_stand_ins.py",
        "--tokens",
        2,
        "--trials",
        1,
        "--workers",
        1,
    ]
    tune = ["tune", log, "--model-config", config, "--name", "moe", *flags, *QUICK]
    farm(*tune, cwd=tmp_path, env=variables(engine), expect=None, timeout=900)

    run = find_run("moe", tmp_path / "results")
    rows = run.rows().to_pylist()
    assert {row["status"] for row in rows if row["role"] == "default"} == {"ok"}
    tried = [row for row in rows if row["role"] == "candidate" and row["implementation"] == engine]
    assert {op: {row["status"] for row in tried if row["op"] == op} for op in statuses} == statuses
    for file in run.manifest.config_files:
        assert file.present[2]["BLOCK_SIZE_K"] <= 128 and not file.checked
        assert any(Path(file.installation.shipped_folder).rglob("*.json"))
    with pytest.raises(FarmError, match="ran under Triton's interpreter"):
        write_export(["moe"], str(tmp_path / "out"), engine, str(tmp_path / "results"), None, [])
    assert not (tmp_path / "out").exists()
