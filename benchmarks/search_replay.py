"""How near the best config a search ends, on search spaces that Kernel Tuner recorded on real GPUs.

farm's real proposer, races and confirmation run on a simulated device that has the recorded times. A score is the
recorded time of the config that a search reports, over the best recorded time. A figure is the geometric mean of
all runs, in which every file has the same weight. Kernel Tuner's strategies run too, if it can be imported.

A config that fails costs a trial. The search was developed on five spaces: convolution on an A100, an A6000 and a
W6600, dedispersion on an MI250X, and gemm on an RTX 3090.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import kernel_tuner_peer
from harness import ROOT, Figures
from recordings import NotARecording, Recording, Values, read_recording, recording_files

sys.path.insert(0, str(ROOT))

from replayed_search import RecordedDevice, wins_against_itself

PARTS = ("search", "transfer", "noise", "identical", "random", "kernel_tuner")
TARGETS = {96: 1.07, 220: 1.02}
TRANSFER_TRIALS, TRANSFER_TARGET = 96, 1.05
MOST_LOST_TO_NOISE = 0.02
MOST_FALSE_WINS_PERCENT = 5
FARM, RANDOM, KERNEL_TUNER, IDENTICAL = "farm", "random search", "Kernel Tuner's ", "a config against itself"
FROM_ANOTHER, WITH_NOISE = " from another GPU", " with noise"
_IDENTICAL_RACES_PER_SEED = 5
# An earlier search must not make the same random choices as the search that starts from it.
_EARLIER_SEEDS = 1_000_000

Searcher = tuple[str, int]
"""A Searcher is the name of a way to search, and its number of trials."""


class Runs:
    """Runs holds the finished runs. With a file, a later call goes on where an earlier one ended."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        lines = file.read_text().splitlines() if file and file.exists() else []
        self._done = {tuple(key): (result, seconds) for key, result, seconds in map(json.loads, lines)}

    def get(self, key: tuple[object, ...], run: Callable[[], Any]) -> tuple[Any, float]:
        """Returns a run's result and its seconds of CPU time."""
        if key not in self._done:
            started = time.process_time()
            self._done[key] = run(), time.process_time() - started
            if self._file:
                with self._file.open("a") as lines:
                    lines.write(json.dumps([key, *self._done[key]]) + "\n")
        return self._done[key]


@cache
def farm_version() -> str:
    """Returns a digest of the code under test, so that runs of other code are never taken from a cache."""
    files = [*sorted(ROOT.glob("farm/**/*.py")), *sorted(ROOT.glob("registry/*.py"))]
    files += [ROOT / "tests/simulated_search.py", ROOT / "benchmarks/replayed_search.py"]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


class Replay:
    """A Replay runs the searches on one recording."""

    def __init__(self, path: Path, runs: Runs) -> None:
        self._path, self._runs, self._recording = path, runs, read_recording(path)

    def searches(self, options: argparse.Namespace) -> Iterator[tuple[Searcher, Callable[[int], float]]]:
        """Yields each chosen searcher that suits this recording, with the function that scores one seed."""
        parts, has_samples = options.parts, bool(self._recording.samples)
        noises = [False] * ("search" in parts) + [True] * ("noise" in parts and has_samples)
        for trials, has_noise in itertools.product(options.trials, noises):
            yield (FARM + WITH_NOISE * has_noise, trials), partial(self._farm, trials, has_noise)
        if "transfer" in parts and TRANSFER_TRIALS in options.trials and self._siblings:
            for has_noise in noises or [False]:
                name = FARM + FROM_ANOTHER + WITH_NOISE * has_noise
                yield (name, TRANSFER_TRIALS), partial(self._transfer, has_noise)
        if "identical" in parts and has_samples:
            yield (IDENTICAL, 0), self._identical
        # The other searches get one more trial than farm, which also times its default.
        for trials in options.trials:
            if "random" in parts:
                yield (RANDOM, trials), partial(self._random, trials + 1)
            for strategy in options.strategies if "kernel_tuner" in parts else ():
                yield (KERNEL_TUNER + strategy, trials), partial(self._kernel_tuner, strategy, trials + 1)

    def run(self, searcher: Searcher, score: Callable[[int], float], seed: int) -> tuple[float, float]:
        """Returns the score of one seed, and its seconds of CPU time."""
        name = searcher[0]
        version = () if name.startswith((RANDOM, KERNEL_TUNER)) else (farm_version(),)
        earlier = ()
        if FROM_ANOTHER in name:
            earlier = (hashlib.sha256(self._earlier_database(seed).encode()).hexdigest()[:16],)
        key = self._recording.digest, *searcher, seed, *version, *earlier
        return self._runs.get(key, partial(score, seed))

    def _farm(self, trials: int, has_noise: bool, seed: int) -> float:
        return RecordedDevice(self._recording, seed, has_noise=has_noise).score(trials)

    def _transfer(self, has_noise: bool, seed: int) -> float:
        device = RecordedDevice(self._recording, seed, has_noise=has_noise)
        return device.score(TRANSFER_TRIALS, self._earlier_database(seed))

    @cached_property
    def _siblings(self) -> list[Recording]:
        """Returns the other recordings in this one's folder that have the same knobs, one for each other GPU."""
        found = []
        for path in recording_files(self._path.parent):
            if path.parent == self._path.parent and path != self._path:
                with contextlib.suppress(NotARecording):
                    found.append(read_recording(path))
        own = self._recording
        return [
            other for other in found if other.knobs.keys() == own.knobs.keys() and other.times != own.times
        ]

    def _earlier_database(self, seed: int) -> str:
        """Returns the database of a search on another GPU. The seeds take the siblings in turn."""
        turn, index = divmod(seed, len(self._siblings))
        device = RecordedDevice(sibling := self._siblings[index], _EARLIER_SEEDS + turn)
        key = sibling.digest, "database", TRANSFER_TRIALS, turn, farm_version()
        return self._runs.get(key, partial(device.database, TRANSFER_TRIALS))[0]

    def _identical(self, seed: int) -> float:
        """Returns the share of wins. A search confirms fast configs, so every other seed takes the twenty best."""
        chance, ranked = random.Random(seed), self._ranked if seed % 2 else self._ranked[:20]
        return mean(
            wins_against_itself(self._recording, chance.choice(ranked), chance.getrandbits(30))
            for _ in range(_IDENTICAL_RACES_PER_SEED)
        )

    @cached_property
    def _ranked(self) -> list[Values]:
        return sorted(self._recording.samples, key=self._recording.times.__getitem__)

    def _random(self, trials: int, seed: int) -> float:
        times = self._recording.times
        tried = random.Random(seed).sample(list(times), min(trials, len(times)))
        return self._recording.score(min(filter(times.get, tried), key=times.get, default=None))

    @cached_property
    def _peer(self) -> kernel_tuner_peer.KernelTunerPeer:
        return kernel_tuner_peer.KernelTunerPeer(self._recording)

    def _kernel_tuner(self, strategy: str, trials: int, seed: int) -> float:
        return self._recording.score(self._peer.search(strategy, trials, seed))


def replay_all(options: argparse.Namespace) -> dict[Searcher, dict[Path, float]]:
    """Prints each searcher's figure on each file, and returns them."""
    runs, found = Runs(options.cache), defaultdict(dict)
    for path in recording_files(options.folder):
        name = path.relative_to(options.folder)
        if options.files and not any(name.match(pattern) for pattern in options.files):
            continue
        try:
            replay = Replay(path, runs)
        except NotARecording as error:
            print(f"{name} is left out: {error}", flush=True)
            continue
        print(name, flush=True)
        for searcher, score in replay.searches(options):
            limit = options.peer_seconds if searcher[0].startswith(KERNEL_TUNER) else math.inf
            scores, spent = [], 0.0
            while len(scores) < options.seeds and spent <= limit:
                figure, seconds = replay.run(searcher, score, len(scores))
                scores.append(figure)
                spent += seconds
            found[searcher][path] = (mean if searcher[0] == IDENTICAL else geometric_mean)(scores)
            effort = f"{len(scores)} seeds, {spent / len(scores):.2f} s of CPU each"
            print(f"  {_title(searcher)}: {found[searcher][path]:.3f} ({effort})", flush=True)
    return found


def judge(found: dict[Searcher, dict[Path, float]], figures: Figures) -> None:
    """Sets the figures over all files beside their targets."""

    def overall(searcher: Searcher, files: Iterable[Path] = ()) -> float:
        return geometric_mean(found[searcher][file] for file in files or found[searcher])

    for searcher, by_file in sorted(found.items(), key=lambda item: item[0][::-1]):
        (name, trials), title = searcher, f"{_title(searcher)}, on {len(by_file)} files"
        if name == IDENTICAL:
            figures.at_most(f"{title}, wins", 100 * mean(by_file.values()), MOST_FALSE_WINS_PERCENT, "%")
            continue
        target = TRANSFER_TARGET if FROM_ANOTHER in name else TARGETS.get(trials)
        if name.startswith(FARM) and target:
            figures.at_most(title, overall(searcher), target + MOST_LOST_TO_NOISE * (WITH_NOISE in name), "x")
        else:
            figures.note(title, overall(searcher), "x")
        if WITH_NOISE in name and (quiet := (name.removesuffix(WITH_NOISE), trials)) in found:
            figures.at_most(
                "  worse than without", overall(searcher) - overall(quiet, by_file), MOST_LOST_TO_NOISE
            )
        peers = [other for other in found if other[0].startswith(KERNEL_TUNER) and other[1] == trials]
        if name == FARM and peers:
            best = min(peers, key=overall)
            figures.at_most(f"  over the best, {best[0]}", overall(searcher) / overall(best), 1, "x")


def _title(searcher: Searcher) -> str:
    name, trials = searcher
    return f"{name}, {trials} trials" if trials else name


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main(arguments: list[str] | None = None) -> None:
    """Replays the recordings that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    add, strategies = parser.add_argument, kernel_tuner_peer.STRATEGIES
    add("folder", type=Path, help="holds Kernel Tuner's cache files, as .json or .json.gz, at any depth")
    add("--files", nargs="+", metavar="PATTERN", help="only the files whose paths end like one of these")
    add("--seeds", type=_positive, default=40, help="runs of each search on each file (40)")
    add("--trials", type=_positive, nargs="+", default=list(TARGETS), help="budgets (96 220)")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to run (all)")
    add(
        "--strategies",
        nargs="+",
        choices=strategies,
        default=strategies,
        metavar="NAME",
        help="Kernel Tuner's (all)",
    )
    add(
        "--peer-seconds",
        type=float,
        default=math.inf,
        help="give a strategy no more seeds on a file after this long",
    )
    add(
        "--cache",
        type=Path,
        metavar="FILE",
        help="keep finished runs in this file, and do not run them again",
    )
    options = parser.parse_args(arguments)
    if "kernel_tuner" in options.parts and not kernel_tuner_peer.is_installed():
        print("Kernel Tuner is left out: it is not installed (pip install kernel_tuner==1.5.0)")
        options.strategies = ()
    if not (found := replay_all(options)):
        parser.error(f"nothing in {options.folder} could be replayed")
    print("\nOver all files, where 1 is the best config:")
    with Figures(digits=4) as figures:
        judge(found, figures)


if __name__ == "__main__":
    main()
