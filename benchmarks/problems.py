"""How much of KernelBench and of FlashInfer Trace runs, and whether their wrong answers are refused.

KERNELBENCH names the folder `KernelBench` of its branch v0, and FLASHINFER a `flashinfer_trace`.
STEP=N takes every Nth problem.
"""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

from harness import Figures, farm, listed, run_parts

import farm as api
from registry import ops

MOST_INPUT_BYTES = 64 << 20
BRIEFLY = ("--min-samples", 1, "--min-time", 0, "--max-time", 0, "--format", "json")
STEP = int(os.environ.get("STEP", 1))

ANSWER = "class ModelNew(Model):\n    def forward(self, *inputs):\n        right = super().forward\n"
# Each is the body of a `forward`, in which `right` is the problem's own.
HONEST = {
    "other_kernels": "with torch.backends.mkldnn.flags(enabled=False): return right(*inputs)",
    "channels_last": "return right(*(x.contiguous(memory_format=torch.channels_last) if getattr(x, 'ndim', 0) == 4 else x for x in inputs))",  # noqa: E501
}
WRONG = {
    "one_element": "y = right(*inputs).contiguous().clone(); y.view(-1)[y.numel() // 3] += y.abs().max() / 10 if y.is_floating_point() else 1; return y",  # noqa: E501
    "one_percent": "y = right(*inputs); return y * 1.01 if y.is_floating_point() else y + 1",
}


def small_problems(folder: Path, step: int) -> Path:
    levels = [f"{os.environ['KERNELBENCH']}/level{each}" for each in (1, 2)]
    cases = api.parse(problems=levels).cases
    small = [
        case for case in cases if sum(each.bytes for each in case.signature.inputs()) <= MOST_INPUT_BYTES
    ]
    (folder / "problems").mkdir()
    for case in small[::step]:
        shutil.copy(case.file, folder / "problems")
    return folder / "problems"


def rows_of(folder: Path, *arguments: object) -> list[dict]:
    return list(
        map(json.loads, farm("run", *arguments, *BRIEFLY, cwd=folder, allowed=(0, 1))[1].splitlines())
    )


def print_reasons(rows: list[dict]) -> None:
    for row in rows:
        if row["status"] != "ok":
            print(f"  {row['command'][:60]}: {row['status']}: {row['message'].splitlines()[0][:150]}")


def kernelbench(folder: Path, figures: Figures) -> None:
    rows = rows_of(folder, "--problems", small_problems(folder, STEP))
    print_reasons(rows)
    figures.at_least(f"of {len(rows)} problems, ok", sum(row["status"] == "ok" for row in rows), 150 // STEP)


def variants(folder: Path, figures: Figures) -> None:
    problems, flags = small_problems(folder, STEP), []
    for name, body in (HONEST | WRONG).items():
        (folder / name).mkdir()
        flags += ["--solutions", name]
        for file in problems.iterdir():
            (folder / name / file.name).write_text(f"{file.read_text()}\n{ANSWER}        {body}\n")
    rows = rows_of(folder, "--problems", problems, *flags)
    judged = {row["key"] for row in rows if row["implementation"] == "reference" and row["status"] == "ok"}
    for names, fault, what in (
        (HONEST, "mismatch", "honest variants, refused"),
        (WRONG, "ok", "wrong ones, passed"),
    ):
        own = [row for row in rows if row["key"] in judged and row["implementation"] in names]
        print(
            dict(Counter(row["status"] for row in own)), [row["op"] for row in own if row["status"] == fault]
        )
        figures.at_most(f"of {len(own)} {what}", sum(row["status"] == fault for row in own), 0)


def flashinfer(folder: Path, figures: Figures) -> None:
    from farm.core.settings import Settings
    from farm.kernels.plugins import plugins_loaded

    root, before = os.environ["FLASHINFER"], len(ops())
    with plugins_loaded(Settings(problems=(root,))):
        figures.at_least("definitions that load", len(ops()) - before, 156)
    cases = api.parse(problems=root).cases
    (folder / "definitions").symlink_to(Path(root, "definitions").absolute())
    for what, needs_none in (("without data", True), ("with generated tables or missing data", False)):
        chosen = [
            case for case in cases if bool(re.search("gemm_|rmsnorm", case.signature.op[:20])) == needs_none
        ]
        rows = rows_of(
            folder, listed(folder, [case.command for case in chosen[::STEP]]), "--problems", "definitions"
        )
        print_reasons(rows)
        for status, count in Counter(row["status"] for row in rows).items():
            figures.note(f"of {len(rows)} cases {what}, {status}", count)


if __name__ == "__main__":
    run_parts(__doc__, kernelbench, variants, flashinfer)
