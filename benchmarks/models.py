"""Whether what `farm tune MODEL` promises holds in a program of its own, at tuned sizes and at others.

It needs `transformers`, and the models from Hugging Face. On a CPU with native bfloat16, HALF=float16 has more to gain.

A size is the prompt's tokens, or the image's side. "Measured apart" is the median ratio of shuffled pairs, with and
without `farm.apply`. Where no winner is kept, both sides are the same, and the ratio shows the noise.
"""

import json
import os
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from harness import ROOT, Figures, afresh, rows_of, run_parts
from harness import farm as run_farm

sys.path[:0] = [str(ROOT), str(ROOT / "examples" / "models")]

HALF = os.environ.get("HALF", "bfloat16")
PAIRS, MOST_SECONDS = 30, 8.0


def generation(name: str, dtype: str) -> Any:
    import hugging_face
    import torch

    generate, _ = hugging_face.generation(name, getattr(torch, dtype), 1, new_tokens=8)
    return generate, lambda tokens: torch.randint(100, 10_000, (1, tokens))


def encoder(name: str, dtype: str) -> Any:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(name, dtype=getattr(torch, dtype)).eval()
    return model, lambda tokens: torch.randint(100, 10_000, (1, tokens))


def speech(name: str, dtype: str) -> Any:
    """The encoder takes 30 s of sound whatever is said, so the size is the decoder's tokens."""
    import torch
    import transformers

    model = transformers.WhisperModel.from_pretrained(name, dtype=getattr(torch, dtype)).eval()
    sound = torch.randn(1, 80, 3000, dtype=model.dtype)
    transcribe = torch.no_grad()(lambda tokens: model(sound, decoder_input_ids=tokens, use_cache=False))
    return transcribe, lambda tokens: torch.randint(100, 10_000, (1, tokens))


def vision(name: str, dtype: str) -> Any:
    import torch
    from resnet50 import resnet50

    model = resnet50(1)[0].eval().to(getattr(torch, dtype))
    return model, lambda side: torch.randn(1, 3, side, side, dtype=getattr(torch, dtype))


def made(family: str, name: str, dtype: str, size: int) -> Any:
    model, inputs = globals()[family](name, dtype)
    return model, (inputs(size),)


def measured_apart(database: Path, family: str, name: str, dtype: str, sizes: list[int], inside: int) -> Any:
    """The speed-up at each size, and the seconds that torch's profiler finds inside the ops at one."""
    import torch

    import farm

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model, inputs = globals()[family](name, dtype)
    applied = farm.apply(database)

    def seconds(x: Any, is_applied: bool) -> float:
        if is_applied:
            with applied:
                return seconds(x, False)
        started = time.perf_counter()
        model(x)
        return time.perf_counter() - started

    gains = {}
    for size in sizes:
        x, ratios, spent = inputs(size), [], 0.0
        seconds(x, True)
        while len(ratios) < 7 or (len(ratios) < PAIRS and spent < MOST_SECONDS):
            pair = {each: seconds(x, each) for each in random.sample([False, True], 2)}
            ratios.append(pair[False] / pair[True])
            spent += sum(pair.values())
        gains[size] = statistics.median(ratios)

    def in_ops(x: Any) -> float:
        with torch.profiler.profile() as profile:
            model(x)
        return sum(each.cpu_time_total for each in profile.events() if not each.cpu_parent)

    return gains, statistics.median(in_ops(inputs(inside)) for _ in range(3))


def tuned(
    folder: Path,
    figures: Figures,
    family: str,
    name: str,
    dtype: str,
    sizes: list[int],
    between: list[int],
    beyond: list[int],
) -> None:
    label = f"{name.rpartition('/')[2]}-{dtype}"
    factories = "".join(f"def size_{size}():\n    return made{family, name, dtype, size}\n" for size in sizes)
    (folder / "model.py").write_text(f"from models import made\n{factories}")
    path = os.pathsep.join(map(str, (ROOT, ROOT / "benchmarks")))
    models = [f"model.py:size_{size}" for size in sizes]
    seconds, report = run_farm(
        "tune", *models, "--name", label, "--device", "cpu", cwd=folder, PYTHONPATH=path
    )
    print(report, file=sys.stderr)
    run_farm("export", label, "-o", database := folder / f"{label}.json", cwd=folder)
    promised = json.loads((folder / "results" / label / "run.json").read_text())["model"]
    gains, in_ops_us = afresh(
        measured_apart, database, family, name, dtype, sizes + between + beyond, sizes[-1]
    )
    figures.note(f"{label}: tuning", seconds, " s")
    for size, promise in zip(sizes, promised, strict=True):
        figures.note(f"{label} at {size}: promised", promise["speedup"], "x")
        figures.at_most(
            f"{label} at {size}: off by", 100 * abs(promise["speedup"] / gains[size] - 1), 10, "%"
        )
    for size, gain in gains.items():
        figures.at_least(f"{label} at {size}: measured apart", gain, 0.98, "x")
    for size in between if min(gains[each] for each in sizes) > 1.1 else ():
        (low, high), share = sizes, (size - sizes[0]) / (sizes[1] - sizes[0])
        expected = (1 - share) * gains[low] + share * gains[high]
        figures.at_least(f"{label} at {size}: gain kept", 100 * (gains[size] - 1) / (expected - 1), 80, "%")
    figures.note(f"{label}: the cases over the profiler's ops", promised[-1]["cases_us"] / in_ops_us, "x")
    figures.at_most(
        f"{label}: ops' time off by", 100 * abs(promised[-1]["cases_us"] / in_ops_us - 1), 15, "%"
    )


def distilgpt2_half(folder: Path, figures: Figures) -> None:
    tuned(folder, figures, "generation", "distilbert/distilgpt2", HALF, [16, 48], [23, 40], [4, 49, 70])


def distilgpt2_float32(folder: Path, figures: Figures) -> None:
    tuned(folder, figures, "generation", "distilbert/distilgpt2", "float32", [16, 48], [23, 40], [4, 49, 70])


def smollm2_half(folder: Path, figures: Figures) -> None:
    tuned(
        folder,
        figures,
        "generation",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        HALF,
        [16, 48],
        [23, 40],
        [4, 49, 70],
    )


def bert(folder: Path, figures: Figures) -> None:
    tuned(
        folder,
        figures,
        "encoder",
        "google-bert/bert-base-uncased",
        "float32",
        [32, 128],
        [50, 97],
        [8, 129, 200],
    )


def whisper(folder: Path, figures: Figures) -> None:
    tuned(folder, figures, "speech", "openai/whisper-tiny", "float32", [16], [], [1, 8, 17, 40, 100])


def resnet(folder: Path, figures: Figures) -> None:
    tuned(folder, figures, "vision", "resnet50", "float32", [224], [], [64, 128, 192, 225, 256])


def liger(folder: Path, figures: Figures) -> None:
    """Liger's DyT, unmodified, under Triton's interpreter. It needs `pip install --no-deps liger-kernel`."""
    (folder / "dyt.py").write_text(LIGER)
    (folder / "list.txt").write_text("dyt --dtype {float32,float16}")
    run_farm("tune", "list.txt", "--plugin", "dyt.py", "--name", "dyt", cwd=folder, TRITON_INTERPRET="1")
    rows = rows_of(folder, "dyt").query("config != '{}'")
    listed = {len(each) for text in rows.autotuners for each in json.loads(text)["configs"].values()}
    figures.note("configs of Liger's DyT", max(listed))
    figures.at_least(
        "right, in the dtype with fewest",
        rows[rows.status == "ok"].groupby("key").config.nunique().min(),
        max(listed),
    )


LIGER = """
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from registry import problem

libdevice.tanh = lambda x: 2 * tl.sigmoid(2 * x) - 1  # the interpreter has no libdevice
from liger_kernel.ops.dyt import liger_dyt_fwd

def inputs(rows=4, hidden=300, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype) for shape in ((rows, hidden), 1, hidden, hidden)]

@problem(inputs=inputs)
def dyt(x, alpha, gamma, beta):
    return gamma * torch.tanh(alpha * x) + beta

dyt.implementation(liger_dyt_fwd)
"""

if __name__ == "__main__":
    run_parts(__doc__, distilgpt2_half, distilgpt2_float32, smollm2_half, bert, whisper, resnet, liger)
