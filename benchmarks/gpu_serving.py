"""This is the step of `gpu.py` that goes from a serving engine's warning to a file that its loader finds."""

import json
import subprocess
import sys
from pathlib import Path

import gpu_inputs
from gpu_runner import HANG_SECONDS, Runner
from harness import environment, farm

from farm.core.serving import entry_for, parse_name
from farm.store.runs.reading import find_run
from farm.store.vendors.serving_files import entry_at, read_entries
from farm.tuning.outcomes import outcomes

FOLDER_VARIABLES = {"vllm": "VLLM_TUNED_CONFIG_FOLDER", "sglang": "SGLANG_MOE_CONFIG_DIR"}
TOKENS = (1, 64, 1024)
BUDGET_SECONDS = 60


def tune_from_log(runner: Runner, engine: str) -> None:
    """Tunes one small layer. The gains are only noted, since the serving engine's own choice may be the best."""
    figures, folder = runner.figures, runner.folder
    (model := folder / "config.json").write_text(json.dumps(gpu_inputs.SERVED_MODEL))
    ask_loader(engine, log := folder / f"{engine}.log")
    counts = ",".join(map(str, TOKENS))
    options = ("--model-config", model, "--tokens", counts, "--budget", BUDGET_SECONDS, "--repeats", 1)
    rows = runner.run(engine, "tune", log, *options)
    passed = rows[(rows.status == "ok") & (rows.implementation == engine)]
    figures.at_least(f"{engine}: configs that passed", passed.config.nunique(), len(TOKENS) + 1)
    cases = outcomes(find_run(engine, folder / "results"))
    decided = [case for case in cases if case.verdict in ("win", "tie")]
    figures.at_least(f"{engine}: token counts with a win or a tie", len(decided), len(TOKENS))
    for case in cases:
        if case.verdict == "win":
            figures.note(f"{engine}: measured gain of {case.command}", case.gain, "x")
        else:
            print(f"{engine}: no gain, but `{case.verdict}`, for {case.command}")
    if not any(case.verdict == "win" for case in cases):
        print(f"{engine}: nothing won, so there is no file to export")
        return

    print(farm("export", engine, "--format", engine, "-o", exported := folder / engine, cwd=folder)[1])
    chosen = ask_loader(engine, log := folder / f"{engine}-tuned.log", exported)
    lines = log.read_text().splitlines()
    figures.at_most(f"{engine}: files that are still missing", sum("not found" in line for line in lines), 0)
    # The loader's own words count too, because a file may hold only what it would have chosen anyway.
    loaded = [path for path in exported.rglob("*.json") if any(f"from {path}" in line for line in lines)]
    figures.at_least(f"{engine}: files that its loader opened", len(loaded), 2 if engine == "sglang" else 1)
    wrong = sum(
        entry_for(parse_name(path.name, engine).kernel, config) != entry_at(read_entries(path), tokens)
        for path in loaded
        for tokens, config in zip(TOKENS, chosen, strict=True)
    )
    figures.at_most(f"{engine}: choices that are not the file's", wrong, 0)


def ask_loader(engine: str, log: Path, tuned: Path | None = None) -> list[dict]:
    """Returns the serving engine's choice at each token count, and writes what its loader logged."""
    variables = {name: value for name, value in environment().items() if name != FOLDER_VARIABLES[engine]}
    variables |= {FOLDER_VARIABLES[engine]: str(tuned)} if tuned else {}
    commands = [gpu_inputs.SERVED_LAYER.format(tokens, **gpu_inputs.SERVED_MODEL) for tokens in TOKENS]
    script = [sys.executable, "-c", gpu_inputs.ASK_LOADER, engine, log, *commands]
    output = subprocess.check_output(script, cwd=log.parent, env=variables, text=True, timeout=HANG_SECONDS)
    return json.loads(output.splitlines()[-1])
