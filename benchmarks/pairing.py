"""How small a change `farm ab` sees, how often it is wrong, and whether `farm bisect` finds a planted commit.

The kernels work in 100 equal pieces, and a slow one does some of them twice. So the extra is real work of a known size.
TRIES=N changes how often the repeated parts run. OTHER_PYTHON=PATH names the environment for `environments`.

The slow side does some of its 100 equal pieces of work twice. TRIES=N sets how often each part is repeated.
"""

import contextlib
import json
import os
import random
import subprocess
import sys
from pathlib import Path

from harness import ROOT, Figures, farm, listed, run_parts

ONE_SLOT = ("--workers", 1, "--format", "json")
PLUGIN = """
import torch
from registry import implementation

EXTRA = {extra}

def pieces(rows):
    each = rows // 100
    return [slice(at * each, (at + 1) * each) for at in (*range(100), *range(EXTRA.get(rows, 0)))]

@implementation("gemm", name="pieces")
def product(case, target):
    out, parts = torch.empty(case.m, case.n), pieces(case.m)
    def call(a, b):
        for part in parts:
            torch.mm(a[part], b, out=out[part])
        return out
    return call

@implementation("aten::add", name="pieces")
def add(case, target):
    out = torch.empty(case.outputs()[0].shape)
    parts = pieces(len(out))
    def call(a, b):
        for part in parts:
            torch.add(a[part], b[part], out=out[part])
        return out
    return call
"""


def product(rows: int, side: int) -> str:
    return f"gemm -m {rows} -n {side} -k {side} -F 1"


def add(rows: int) -> str:
    shapes, types = f"[[{rows}, 512], [{rows}, 512], []]", "['float', 'float', 'Scalar']"
    return f"""aten::add "{shapes}" "{types}" "[[512, 1], [512, 1], []]" "['', '', '1']" """


def thirty(chance: random.Random) -> dict[int, str]:
    """By their rows, which tell them apart: twenty products and ten sums, of 1 to 4 ms."""
    rows = chance.sample(range(800, 3800, 100), 30)
    rows.sort()
    sides = [round((chance.uniform(3e7, 7e7) / each) ** 0.5) for each in rows]
    return {each: add(each) if at >= 20 else product(each, sides[at]) for at, each in enumerate(rows)}


def tries(usual: int) -> range:
    return range(int(os.environ.get("TRIES", usual)))


def compared(
    folder: Path, lines: dict[int, str], extra: dict[int, int], *options: object
) -> tuple[float, dict[int, dict]]:
    for name, planted in (("base", {}), ("new", extra)):
        (folder / f"{name}.py").write_text(PLUGIN.format(extra=planted))
    sides = ("--base", "plugin=base.py", "--new", "plugin=new.py")
    seconds, printed = farm(
        "ab", listed(folder, list(lines.values())), *sides, *ONE_SLOT, *options, cwd=folder, allowed=(0, 1)
    )
    rows = list(lines)
    return seconds, {rows[each["line"] - 1]: each for each in map(json.loads, printed.splitlines())}


def share(found: list[bool]) -> float:
    return 100 * sum(found) / len(found)


def sensitivity(folder: Path, figures: Figures, prefix: str = "") -> None:
    """Each comparison has a third of its cases slowed by 5%, a third by 3% and a third by 1%."""
    found: dict[tuple[int, bool], list[dict]] = {}
    for seed in tries(3):
        lines = thirty(random.Random(seed))
        extra = {rows: (5, 3, 1)[(at + seed) % 3] for at, rows in enumerate(lines)}
        seconds, cases = compared(folder, lines, extra)
        figures.note(f"{prefix}30 changed cases", seconds, " s")
        for rows, case in cases.items():
            found.setdefault((extra[rows], case["op"] == "gemm"), []).append(case)
    for (percent, is_product), cases in sorted(found.items(), reverse=True):
        name = f"{prefix}{percent}% in {len(cases)} {'compute' if is_product else 'memory'}-bound cases"
        caught = share([case["verdict"] == "regressed" for case in cases])
        if not prefix and (target := 95 if percent == 5 else 90 * (percent == 3 and is_product)):
            figures.at_least(f"{name}, caught", caught, target, "%")
        else:
            figures.note(f"{name}, caught", caught, "%")
        figures.note(f"{name}, seen as slower", share([case["low"] > 1 for case in cases]), "%")
        figures.note(
            f"{name}, mean ratio", 100 * sum(case["ratio"] - 1 for case in cases) / len(cases), "% up"
        )


def busy(folder: Path, figures: Figures) -> None:
    program = "import numpy\na = numpy.ones(1 << 23)\nwhile True: a += 1"
    with contextlib.ExitStack() as stack:
        # A slot takes core 0 last.
        load = stack.enter_context(subprocess.Popen(["taskset", "-c", "0", sys.executable, "-c", program]))
        stack.callback(load.kill)
        sensitivity(folder, figures, "other core busy: ")


def short_cases(folder: Path, figures: Figures) -> None:
    """Too short for 100 pieces, so the slow side multiplies a twentieth of the rows again."""
    (folder / "new.py").write_text("""
import torch
from registry import implementation
@implementation("gemm", name="again")
def build(case, target):
    rows = case.m // 20
    return lambda a, b: (a[:rows] @ b, a @ b)[1]
""")
    file = listed(folder, [product(rows, 128) for rows in range(200, 400, 20)])
    printed = farm("ab", file, "--new", "plugin=new.py", *ONE_SLOT, cwd=folder, allowed=(0, 1))[1]
    cases = list(map(json.loads, printed.splitlines()))
    figures.note("short cases, mean time", sum(each["base_us"] for each in cases) / len(cases), " us")
    figures.note(
        "short cases, mean ratio", 100 * sum(each["ratio"] - 1 for each in cases) / len(cases), "% up"
    )
    figures.note("short cases, caught", share([each["verdict"] == "regressed" for each in cases]), "%")
    figures.note(
        "short cases, mean half interval",
        50 * sum(each["high"] - each["low"] for each in cases) / len(cases),
        "%",
    )


def unchanged(folder: Path, figures: Figures) -> None:
    """Every other comparison differs in a variable, so that its sides cannot swap the processes that they fork from."""
    failed, held = [], []
    for seed in tries(20):
        options = ("--new", "env.UNUSED=1") * (seed % 2)
        seconds, cases = compared(folder, thirty(random.Random(100 + seed)), {}, *options)
        figures.at_most("30 unchanged cases" + ", with a variable" * (seed % 2), seconds, 180, " s")
        figures.note("undecided", sum(case["verdict"] == "undecided" for case in cases.values()))
        failed.append(any(case["fails_gate"] for case in cases.values()))
        held += [case["low"] <= 1 <= case["high"] for case in cases.values()]
    figures.at_most(f"of {len(failed)} unchanged comparisons, failed", sum(failed), 1)
    figures.at_least(f"of {len(held)} intervals, hold the true ratio", share(held), 93, "%")


def one_case(folder: Path, figures: Figures) -> None:
    for percent in (0, 3, 5):
        seconds, cases = compared(folder, {1600: product(1600, 192)}, {1600: percent})
        figures.at_most(f"one case with {percent}% more, {cases[1600]['verdict']}", seconds, 45, " s")


def bisection(folder: Path, figures: Figures) -> None:
    def names_rightly(seed: int, culprit: int | None) -> bool:
        (repo := folder / f"repo{seed}").mkdir()
        git = ["git", "-C", repo, "-c", "user.name=farm", "-c", "user.email=farm@localhost"]
        subprocess.run([*git, "init", "-q"], check=True)
        commits = []
        for at in range(65):
            extra = {1600: 5 * (culprit is not None and at >= culprit)}
            (repo / "kernel.py").write_text(PLUGIN.format(extra=extra) + f"# {at}\n")
            subprocess.run([*git, "add", "."], check=True)
            subprocess.run([*git, "commit", "-qm", str(at)], check=True)
            commits.append(subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip())
        options = ("--repo", repo, "--good", commits[0], "--bad", "HEAD", "--plugin", "kernel.py")
        seconds, printed = farm(
            "bisect", listed(folder, [product(1600, 192)]), *options, *ONE_SLOT, cwd=folder, allowed=(0, 1)
        )
        figures.note("a bisection", seconds, " s")
        return json.loads(printed)["commit"] == (culprit and commits[culprit])

    found = [names_rightly(seed, random.Random(seed).randint(1, 64)) for seed in tries(10)]
    figures.at_least(f"of {len(found)} culprits among 64 commits, found", share(found), 90, "%")
    spared = [names_rightly(100 + seed, None) for seed in tries(10)[::2]]
    figures.at_least(f"of {len(spared)} histories without one, none named", share(spared), 100, "%")


def environments(folder: Path, figures: Figures) -> None:
    if not (python := os.environ.get("OTHER_PYTHON")):
        print("environments: skipped, as OTHER_PYTHON is not set")
        return
    results = []
    for _ in range(2):
        options = ("--new", f"python={python}", "--max-pairs", 9, "--format", "json")
        seconds, printed = farm(
            "ab", *sorted(ROOT.glob("workloads/*.txt")), *options, cwd=folder, allowed=(0, 1)
        )
        results.append(cases := {each["key"]: each for each in map(json.loads, printed.splitlines())})
        figures.note(f"{len(cases)} cases", seconds, " s")
        for verdict in sorted({each["verdict"] for each in cases.values()}):
            figures.note(verdict, sum(each["verdict"] == verdict for each in cases.values()))
    twins = [
        (each, results[1][key]) for key, each in results[0].items() if each["low"] and results[1][key]["low"]
    ]
    figures.note(
        "intervals that overlap",
        share([a["low"] <= b["high"] and b["low"] <= a["high"] for a, b in twins]),
        "%",
    )
    opposed = sum({a["verdict"], b["verdict"]} == {"regressed", "improved"} for a, b in twins)
    figures.at_most("opposite verdicts", opposed, 0)


if __name__ == "__main__":
    run_parts(__doc__, one_case, sensitivity, busy, short_cases, unchanged, bisection, environments)
