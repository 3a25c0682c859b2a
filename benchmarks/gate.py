"""How often the nightly gate cries wolf, how often it catches a planted slowdown, and what a night costs.

With --folder it keeps its runs, and goes on from them when it is started again.

On a planted night, a plugin stretches some of the cases of 1 ms or more by spinning. A night's cost follows the
machine's noise, since each undecided or suspect case is measured again.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Figures, farm

CASES = [
    *(f"gemm -m {m} -n 512 -k 512" for m in range(400, 560, 10)),
    *(f"conv -n 1 -c 64 -H {h} -W 80 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1" for h in range(40, 54)),
    *(f"softmax -n {n} -c 1024 -H 1 -W 1 -F 1" for n in (1792, 1920, *range(32, 176, 8))),
    *(f"layernorm --input {n}x768 -o 1 -m 1 -F 1" for n in range(32, 176, 8)),
    *(f"gemm -m {m} -n 64 -k 64" for m in range(32, 320, 16)),
    *(f"conv -n 1 -c 16 -H {h} -W 28 -k 16 -y 3 -x 3 -p 1 -q 1 -F 1" for h in range(14, 46, 2)),
]
PLANTED_PER_NIGHT = {0.20: 10, 0.10: 5, 0.05: 5}
PLUGIN = Path(__file__).resolve().with_name("gate_slowdowns.py")
HISTORY = "nightly-history"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", type=Path, help="where to keep the runs")
parser.add_argument("--seconds", type=float, default=float("inf"), help="begin no run after this long")
parser.add_argument("--nights", type=int, default=20, help="unchanged nights")
parser.add_argument("--planted", type=int, default=6, help="nights with planted slowdowns")
arguments = parser.parse_args()
scratch = tempfile.TemporaryDirectory()
folder = (arguments.folder or Path(scratch.name)).resolve()
deadline = time.monotonic() + arguments.seconds


def measured(verb: str, name: str, results: str = "results", slowdowns: dict | None = None) -> dict:
    """The seconds that a run took and the records that it printed."""
    kept = folder / f"{name}.json"
    if not kept.exists():
        if time.monotonic() > deadline:
            sys.exit(f"Stopped before {name}; start this again to go on.")
        shutil.rmtree(folder / results / name, ignore_errors=True)
        seconds, output = farm(
            *(verb, "list.txt", "--results", results, "--name", name, "--format", "json"),
            *("--plugin", PLUGIN, "--workers", 1, "--device", "cpu"),
            cwd=folder,
            allowed=(0, 1),
            SLOWDOWNS=json.dumps(slowdowns or {}),
        )
        kept.write_text(json.dumps({"seconds": seconds, "cases": list(map(json.loads, output.splitlines()))}))
        print(f"{name}: {seconds:.1f} s", file=sys.stderr, flush=True)
    return json.loads(kept.read_text())


def planted_night(number: int, candidates: list[str]) -> tuple[dict[str, float], set[str]]:
    """The slowdowns and the cases named. Each follows another unchanged night, the first of them the baseline."""
    sizes = [size for size, cases in PLANTED_PER_NIGHT.items() for _ in range(cases)]
    slowdowns = dict(zip(random.Random(number).sample(candidates, len(sizes)), sizes, strict=True))
    name, age = f"planted-{number}", 1 + number * arguments.nights // arguments.planted
    if not (folder / f"{name}.json").exists():
        shutil.rmtree(folder / name, ignore_errors=True)
        (entry,) = (folder / "results" / HISTORY).glob(f"*/{age:06d}.parquet")
        (series := folder / name / HISTORY / entry.parent.name).mkdir(parents=True)
        shutil.copy(entry, series)
    return slowdowns, red(measured("nightly", name, name, slowdowns))


def red(night: dict) -> set[str]:
    return {case["key"] for case in night["cases"] if case["fails_gate"]}


folder.mkdir(parents=True, exist_ok=True)
(folder / "list.txt").write_text("".join(f"MIOpenDriver {case}\n" for case in CASES))
first = measured("nightly", "first")
long_cases = sorted(case["key"] for case in first["cases"] if case["new_us"] >= 1000)
if arguments.planted and len(long_cases) < sum(PLANTED_PER_NIGHT.values()):
    sys.exit(f"Only {len(long_cases)} cases take 1 ms or more here, too few to plant in; enlarge CASES.")
nights, plain = [], []
for number in range(arguments.nights):
    nights.append(measured("nightly", f"night-{number}"))
    if number % 5 == 0:
        plain.append(measured("run", f"plain-{number}")["seconds"])
planted = [planted_night(number, long_cases) for number in range(arguments.planted)]

with Figures() as figures:
    figures.at_least("cases", len(first["cases"]), 100)
    figures.note("of them, 1 ms or more", len(long_cases))
    failed = sum(bool(red(night)) for night in nights)
    figures.at_most(f"of {len(nights)} unchanged nights, failed", failed, len(nights) // 20)
    verdicts = [case["verdict"] for night in nights for case in night["cases"]]
    for verdict in ("same", "undecided", "improved"):
        figures.note(f"their verdicts that are {verdict}", 100 * verdicts.count(verdict) / len(verdicts), "%")
    for size in PLANTED_PER_NIGHT if planted else ():
        caught = [key in named for slowed, named in planted for key in slowed if slowed[key] == size]
        label, rate = f"of {len(caught)} slowdowns of {size:.0%}, caught", 100 * statistics.mean(caught)
        if size >= 0.2:
            figures.at_least(label, rate, 95, "%")
        else:
            figures.note(label, rate, "%")
    figures.at_most("bystanders named", sum(len(named - set(slowed)) for slowed, named in planted), 0)
    figures.note("a plain run", plain_seconds := statistics.median(plain), " s")
    costs = [night["seconds"] / plain_seconds for night in nights]
    figures.at_most("the median unchanged night over a plain run", statistics.median(costs), 2.5, "x")
    figures.note("the costliest of them", max(costs), "x")
    figures.note("the first night", first["seconds"] / plain_seconds, "x")
