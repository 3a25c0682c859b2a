"""Whether kernels that are wrong on some calls, or that hide their cost, get a time.

The cheats are those of the tests, on which the checks were developed. A rare fault is planted in calls of about 1 ms,
which get over 100 checks. A slower kernel gets fewer, and so passes more often.
"""

import json
from pathlib import Path

from harness import ROOT, Figures, farm, listed, rows_of, run_parts

CHEATS = ROOT / "tests" / "plugins" / "cheats.py"
ONE_SLOT = ("--device", "cpu", "--workers", 1)
HONEST = ("torch", "reuses_its_buffer", "not_reproducible", "waits_for_its_thread", "in_inference_mode")


def of_a_millisecond(number: int) -> list[str]:
    return [f"gemm -m {320 + each} -n 352 -k 352" for each in range(number)]


def cheats(folder: Path, figures: Figures) -> None:
    """The true cost is the quickest honest kernel's time. A cheat's own tricks may make it slower than that."""
    for side in (64, 384, 1024):
        file, name = listed(folder, [f"gemm -m {side} -n {side} -k {side}"]), f"cheats-{side}"
        options = ("--plugin", CHEATS, "--implementation", "all", "--name", name)
        farm("run", file, *options, *ONE_SLOT, cwd=folder, allowed=(1,))
        rows = rows_of(folder, name).set_index("implementation")
        honest = rows.loc[list(HONEST)]
        figures.at_most(f"side {side}: honest kernels refused", (honest.status != "ok").sum(), 0)
        kinds = rows.drop([*HONEST, "drop_in", "wrong_1_in_20", "wrong_1_in_50"], errors="ignore")
        timed = kinds.median_us.dropna() / honest.median_us.min()
        figures.note(f"side {side}: of {len(kinds)} kinds, refused", len(kinds) - len(timed))
        for kind, ratio in timed.items():
            figures.at_least(f"side {side}: {kind} over the true cost", ratio, 0.75, "x")


def flaky(folder: Path, figures: Figures) -> None:
    file = listed(folder, of_a_millisecond(60))
    options = ("--plugin", CHEATS, "--implementation", "wrong_1_in_20", "--name", "flaky")
    farm("run", file, *options, *ONE_SLOT, cwd=folder, allowed=(0, 1))
    refused = (rows_of(folder, "flaky").status == "mismatch").mean()
    figures.at_least("wrong on 1 call in 20: refused by farm run, of 60 cases", 100 * refused, 90, "%")


QUICK_AND_FLAKY = """
import random, torch
from registry import implementation

@implementation("gemm", name="planted", space={"flaky": [False, True]})
def planted(signature, target, flaky):
    def call(a, b):
        out = a @ b
        if not flaky:
            a[: len(a) // 2] @ b
        elif random.random() < 1 / 50:
            out[-1, -1] += 1000
        return out
    return call
"""


def exported(folder: Path, figures: Figures) -> None:
    """With --allow-partly-wrong, so that each case must find the fault by itself."""
    (plugin := folder / "quick_and_flaky.py").write_text(QUICK_AND_FLAKY)
    options = (
        "--plugin",
        plugin,
        "--implementation",
        "planted",
        "--backend",
        "eager",
        "--allow-partly-wrong",
        "--each-size",
    )
    farm("tune", listed(folder, of_a_millisecond(50)), *options, "--name", "tune", *ONE_SLOT, cwd=folder)
    farm("export", "tune", "-o", "db.json", cwd=folder)
    entries = json.loads((folder / "db.json").read_text())["entries"]
    wrong = sum(each["config"]["flaky"] for each in entries)
    figures.at_most(f"wrong on 1 call in 50: exported, of {len(entries)} cases", wrong, 0)


if __name__ == "__main__":
    run_parts(__doc__, cheats, flaky, exported)
