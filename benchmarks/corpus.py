"""Runs public command lists, and expects no error and no mismatch.

    python benchmarks/corpus.py CORPUS                             a seeded sample of 500 distinct cases
    python benchmarks/corpus.py CORPUS --whole 'miopen/*FP32*'     every case of these lists

CORPUS holds lists as FOLDER/NAME.txt, of which those in `boo/` are in that dialect, and may hold an
expected.jsonl whose lines have a `command` and a `dialect`. Each case is checked and then timed only once.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from harness import Figures, farm

from farm import load
from farm.core.status import FAILURES
from farm.inputs.reader import read_workload
from farm.inputs.workload import Case

MINIMAL_SAMPLING = ("--min-time", 0, "--max-time", 0, "--min-samples", 1)


def read_cases(paths: Iterable[Path], max_batch: int, scratch: Path) -> tuple[list[Case], int]:
    """The cases that are distinct once shrunk, in the order of their keys, and how many lines were rejected."""
    cases: dict[str, Case] = {}
    rejected = 0
    for path in paths:
        dialect = "boo" if path.parent.name == "boo" else "miopen"
        if path.suffix == ".jsonl":
            rows = [json.loads(line) for line in path.read_text().splitlines()]
            path = scratch / "expected.txt"
            path.write_text("".join(f"# dialect: {row['dialect']}\n{row['command']}\n" for row in rows))
        workload = read_workload([path], dialect=dialect, max_batch=max_batch)
        cases |= {case.key: case for case in workload.cases}
        rejected += len(workload.rejected)
    return [cases[key] for key in sorted(cases)], rejected


def sample(cases: list[Case], size: int, seed: int) -> list[Case]:
    """One case of every op, dtype and direction, and the rest drawn evenly from all cases."""
    shuffled = random.Random(seed).sample(cases, len(cases))
    kinds = defaultdict(list)
    for case in shuffled:
        kinds[case.signature.op, case.signature.dtype, case.signature.direction].append(case)
    first = {group[0].key for group in kinds.values()}
    return sorted(shuffled, key=lambda case: case.key not in first)[:size]


def pairs(cases: Iterable[Case]) -> set[tuple[str, str]]:
    return {(case.signature.op, case.signature.dtype) for case in cases}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--whole", nargs="+", metavar="GLOB", help="run every case of these lists")
    which.add_argument("--among", nargs="+", metavar="GLOB", help="sample from these lists only")
    parser.add_argument("--cases", type=int, default=500, help="the size of the sample")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-batch", type=int, default=2)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--keep", type=Path, metavar="RUN", help="keep the run here, and resume it if it is")
    return parser.parse_args()


def main(options: argparse.Namespace, scratch: Path, figures: Figures) -> None:
    globs = options.whole or options.among or ("*/*.txt", "expected.jsonl")
    paths = sorted({path for glob in globs for path in options.corpus.glob(glob)})
    known, rejected = read_cases(paths, options.max_batch, scratch)
    if not known:
        sys.exit(f"{options.corpus} has no commands in {' or '.join(globs)}")
    chosen = known if options.whole else sample(known, options.cases, options.seed)
    print(f"{len(paths)} files, {rejected} lines rejected, {len(known):,} distinct cases", flush=True)

    run = (options.keep or scratch / "run").resolve()
    (scratch / "cases.txt").write_text("".join(f"{case.command}\n" for case in chosen))
    flags = ["--results", run.parent, "--name", run.name, *MINIMAL_SAMPLING]
    flags += ["--workers", options.workers] if options.workers else []
    flags += ["--resume"] if run.exists() else []
    seconds, _ = farm("run", "cases.txt", *flags, cwd=scratch, allowed=(0, 1))

    rows = load(run)
    print(rows.groupby(["op", "dtype", "status"]).size().unstack(fill_value=0).to_string())
    for row in rows[rows.status.isin(FAILURES)].itertuples():
        print(f"{row.status}: {row.command}\n    {row.message}")
    for message, count in rows[rows.status == "unsupported"].message.value_counts().items():
        print(f"unsupported ({count}): {message}")
    figures.note("time", seconds, " s")
    figures.at_least(
        "cases with a result", rows.key.nunique(), len(known) if options.whole else options.cases
    )
    figures.at_least("pairs of op and dtype", len(pairs(chosen)), len(pairs(known)))
    figures.note("cases ok", (rows.status == "ok").sum())
    figures.at_most("cases failed", rows.status.isin(FAILURES).sum(), 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Figures() as report:
        main(arguments(), Path(folder), report)
