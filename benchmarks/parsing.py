"""How fast farm reads a large log, and distinct commands beside iree-turbine's parser.

The comparison needs iree-turbine to be importable, and is left out otherwise.

Each line is searched for the marks of every format, which is much of a log's cost. A log is slower if the text after
each command changes from line to line, as a timing does.
"""

import hashlib
import json
import random
import resource
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from harness import Figures, farm, run_parts

from farm.inputs.reader import read_workload

LOG_LINES, LOG_COMMANDS = 1_000_000, 5_000
DISTINCT_LINES, PEER_LINES, ROUNDS = 10_000, 1_000, 5
JSON_LINES = 200_000
CHATTER = (
    "MIOpen(HIP): Info2 [Measure] Db::Load time: {:.3f} ms",
    "INFO - trainer - step done, loss={:.4f}, lr=1e-4, target=gfx942:sramecc+:xnack-",
    "MIOpen(HIP): Info [FindConvFwdAlgorithm] ConvBinWinogradRxSf2x3\t{:.5f}\t0",
)


def distinct_commands(count: int) -> list[str]:
    """Conv lines as MIOpen logs them, in the subset that iree-turbine accepts."""
    rng = random.Random(0)
    commands: dict[str, None] = {}
    while len(commands) < count:
        size, window, stride = rng.randint(7, 224), rng.choice((1, 3, 5, 7)), rng.choice((1, 2))
        line = (
            f"{rng.choice(('conv', 'convfp16', 'convbfp16'))} -n {2 ** rng.randint(0, 8)} "
            f"-c {8 * rng.randint(1, 128)} -H {size} -W {size} -k {8 * rng.randint(1, 128)} "
            f"-y {window} -x {window} -p {window // 2} -q {window // 2} -u {stride} -v {stride} -l 1 -j 1 "
            f"--in_layout NHWC --fil_layout NHWC --out_layout NHWC -m conv -g 1 -F {rng.choice((1, 2, 4))}"
        )
        commands[line] = None
    return list(commands)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def large_log(folder: Path, commands_every: int, figures: Figures) -> None:
    """No two lines have the same prefix, and those that hold no command are an application's chatter."""
    commands, rng = distinct_commands(LOG_COMMANDS), random.Random(1)
    path = folder / "train.log"
    with path.open("w") as log:
        for line in range(LOG_LINES):
            stamp = f"2025-03-01 12:{line // 60_000:02}:{line // 1000 % 60:02}.{line % 1000:03}"
            if line % commands_every:
                text = rng.choice(CHATTER).format(rng.random())
            else:
                text = (
                    f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {rng.choice(commands)} -t 1"
                )
            log.write(f"{stamp} [rank{line % 8}]: {text}\n")

    def read() -> None:
        cases = read_workload([path]).cases
        assert (len(cases), sum(case.count for case in cases)) == (LOG_COMMANDS, LOG_LINES // commands_every)

    figures.at_most(f"{LOG_LINES:,} lines, 1 in {commands_every} a command", seconds(read), 10, " s")
    figures.at_most("peak memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, 300, " MB")


def distinct_lines(folder: Path, figures: Figures) -> None:
    """farm goes from a file to keyed cases; the peer only from a line to its signature."""
    commands = distinct_commands(DISTINCT_LINES)
    contenders: dict[str, tuple[int, Callable[[], object]]] = {}
    for label, prefix in (("farm, MIOpenDriver lines", "./bin/MIOpenDriver "), ("farm, bare lines", "")):
        path = folder / f"{len(contenders)}.txt"
        path.write_text("".join(f"{prefix}{command}\n" for command in commands))
        assert len(read_workload([path]).cases) == len(commands)
        contenders[label] = (len(commands), lambda path=path: read_workload([path]))
    try:
        from iree.turbine.kernel.boo.op_exports.registry import BooOpRegistry
    except ImportError as error:
        print(f"no comparison with iree-turbine: {error}")
    else:
        sample = commands[:PEER_LINES]
        parse = BooOpRegistry.parse_command
        assert parse(shlex.split(sample[0])) is not None
        contenders["iree-turbine"] = (len(sample), lambda: [parse(shlex.split(line)) for line in sample])

    # The contenders take turns, so that a busy spell on the machine falls on all of them.
    rounds = [{label: seconds(work) for label, (_, work) in contenders.items()} for _ in range(ROUNDS)]
    rates = {label: lines / min(times[label] for times in rounds) for label, (lines, _) in contenders.items()}
    for label, rate in rates.items():
        figures.note(label, rate, " lines/s")
    if peer := rates.pop("iree-turbine", None):
        figures.at_least("farm's slower rate over iree-turbine's", min(rates.values()) / peer, 10, "x")


def to_json(folder: Path, figures: Figures) -> None:
    """The whole command, beside the least that any parser must do: split, digest and print each line."""
    path = folder / "distinct.txt"
    path.write_text("".join(f"./bin/MIOpenDriver {each}\n" for each in distinct_commands(JSON_LINES)))

    def bare() -> None:
        with path.open() as lines, (folder / "bare.jsonl").open("w") as out:
            for line in lines:
                words = line.split()
                flags = dict(zip(words[2::2], words[3::2], strict=True))
                key = hashlib.sha256(json.dumps(flags, sort_keys=True).encode()).hexdigest()[:16]
                out.write(json.dumps({"key": key, "command": line}) + "\n")

    rounds = [(farm("parse", path, "--format", "json", cwd=folder)[0], seconds(bare)) for _ in range(3)]
    ours, floor = map(min, zip(*rounds, strict=True))
    figures.note(f"farm parse --format json, {JSON_LINES:,} distinct lines", ours, " s")
    figures.at_most("over a bare split and digest", ours / floor, 5, "x")


def too_many(folder: Path, figures: Figures) -> None:
    path = folder / "too-many.txt"
    path.write_text("".join(f"conv -n {i % 999 + 1} -c {i // 999 + 1} -F 1\n" for i in range(1_000_001)))
    figures.note("refusing 1,000,001 cases", farm("parse", path, cwd=folder, allowed=(2,))[0], " s")


def logs(folder: Path, figures: Figures) -> None:
    for commands_every in (1, 4):
        large_log(folder, commands_every, figures)


if __name__ == "__main__":
    # The logs come first: their peak memory must not include torch, which the peer imports.
    run_parts(__doc__, logs, to_json, too_many, distinct_lines)
