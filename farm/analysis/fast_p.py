"""Scores answers by fast_p: the share of problems with a right answer at least p times as fast as the reference.

Whatever is in doubt counts against the answers, so that the score cannot flatter them.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import pandas as pd

from farm.analysis.results import FOLDED, PAIRED, as_frame, fold, records
from farm.core.status import OK, UNSUPPORTED
from farm.store.runs.reading import StoredRun
from registry.implementation_record import REFERENCE

JUDGE = "judge"
"""This is the plan of a run that `farm.Judge` has stored."""
FACTORS = (0, 1, 1.5, 2, 5)
LEAST_GAIN = 1.05
"""An exact copy of the reference can read up to this, so a smaller speed-up is no gain."""
LEAST_OWN_SHARE = 0.5
_ALL = "all answers"
_SAMPLE = re.compile(r"_sample_\d+$")
_COLUMNS = [*FOLDED, *PAIRED, "op", "file", "implausible"]

Result = dict[str, Any]


@dataclass(frozen=True)
class Score:
    """A Score is the fast_p of one author's answers, on one kind of device and backend."""

    answers: str
    kind: str
    backend: str
    problems: int
    answered: int
    """This counts the problems that have an answer, whether it is right or not."""
    samples: int
    """No problem has more answers than this."""
    shares: dict[float, float]
    """This holds fast_p by p."""
    own_shares: dict[float, float]
    """This leaves out the answers that leave most of the work to PyTorch."""

    def record(self) -> dict[str, Any]:
        """Returns the score as a flat record, with keys such as `fast_1` and `own_fast_1`."""
        return {
            **{name: value for name, value in vars(self).items() if not isinstance(value, dict)},
            **{f"fast_{factor:g}": share for factor, share in self.shares.items()},
            **{f"own_fast_{factor:g}": share for factor, share in self.own_shares.items()},
        }


def fast_p_of(run: StoredRun) -> list[Score]:
    """Returns the scores of a stored run, or none if it has no answers."""
    return fast_p(_results_of(run), run) if _may_have_answers(run) else []


def fast_p(results: pd.DataFrame, run: StoredRun) -> list[Score]:
    """Returns the scores of all the run's folded results, the best first."""
    if not (answers := answers_in(results, run)):
        return []
    manifest, listed = run.manifest, records(results[["op", "key", "implementation"]])
    ops = {result["op"] for result in answers}
    ops |= {result["op"] for result in listed if result["implementation"] == REFERENCE}
    cases = Counter(op for op, _ in {(result["op"], result["key"]) for result in listed} if op in ops)
    # A problem that could not be read, or that an unfinished run has not reached, has no right answer either.
    unread = sum(rejection.file.endswith(".py") for rejection in manifest.rejected)
    unreached = max(manifest.cases - results["key"].nunique(), 0) if run.state != "finished" else 0
    groups = defaultdict(list)
    for result in answers:
        # A submission to a judge, or a solution of FlashInfer Trace, has a name of its own and no author's.
        is_pooled = manifest.plan == JUDGE or result["file"].endswith(".jsonl")
        author = _ALL if is_pooled else _SAMPLE.sub("", result["implementation"])
        groups[author, result["kind"], result["backend"]].append(result)
    scores = [_score(group, own, cases, len(cases) + unread + unreached) for group, own in groups.items()]
    return sorted(scores, key=lambda score: (-sum(score.shares.values()), score.answers))


def ran_no_solution(run: StoredRun) -> bool:
    """Says whether a run of --solutions has only `unsupported` answers, so that it has shown nothing."""
    if run.manifest.plan != "run" or not _may_have_answers(run):
        return False
    answers = answers_in(_results_of(run), run)
    return bool(answers) and all(answer["status"] == UNSUPPORTED for answer in answers)


def _results_of(run: StoredRun) -> pd.DataFrame:
    return fold(as_frame(run.rows(_COLUMNS))).table


def _may_have_answers(run: StoredRun) -> bool:
    manifest = run.manifest
    return manifest.plan == JUDGE or (manifest.plan == "run" and bool(manifest.settings.solutions))


def answers_in(results: pd.DataFrame, run: StoredRun) -> list[Result]:
    """Returns those of the folded results that are answers to problems.

    A plugin's kernel, or an answer in a run of an older farm, has a time but was not compared with the reference.
    """
    if not _may_have_answers(run):
        return []
    listed = [result for result in records(results[_COLUMNS]) if result["implementation"]]
    if run.manifest.plan == JUDGE:
        return [result for result in listed if result["implementation"] != REFERENCE]

    def names(is_chosen: Callable[[Result], bool]) -> set[str]:
        return {result["implementation"] for result in listed if is_chosen(result)}

    problems = {result["op"] for result in listed if result["implementation"] == REFERENCE}
    compared = names(lambda result: any(result[name] is not None for name in PAIRED))
    timed = names(lambda result: result["median_us"] is not None)
    of_problems = names(lambda result: result["op"] in problems) | {run.manifest.settings.implementation}
    chosen = (compared | (of_problems - timed)) - {REFERENCE}
    return [result for result in listed if result["implementation"] in chosen]


def _score(group: tuple[str, str, str], results: list[Result], cases: Counter[str], problems: int) -> Score:
    answers = defaultdict(list)
    for result in results:
        answers[result["op"], result["implementation"]].append(result)
    tries = Counter(op for op, _ in answers)
    # A problem counts with the share of its samples that pass. An author's missing sample is one that fails.
    samples = len({name for _, name in answers})
    weights = {op: 1 / (count if group[0] == _ALL else samples) / problems for op, count in tries.items()}
    right = [
        own
        for (op, _), own in answers.items()
        if len(own) >= cases[op] and all(result["status"] == OK for result in own)
    ]

    def shares(counted: list[list[Result]]) -> dict[float, float]:
        return {
            factor: round(math.fsum(weights[own[0]["op"]] for own in counted if _is_as_fast(own, factor)), 6)
            for factor in FACTORS
        }

    own_work = [own for own in right if all((result["own_share"] or 0) >= LEAST_OWN_SHARE for result in own)]
    return Score(*group, problems, len(tries), max(tries.values()), shares(right), shares(own_work))


def _is_as_fast(cases: list[Result], factor: float) -> bool:
    """An answer to a problem with several cases has the geometric mean of their speed-ups."""
    if not factor:
        return True
    if any(not case["speedup_low"] or case["implausible"] for case in cases):
        return False
    speedup, low = (geometric_mean(case[name] for case in cases) for name in ("speedup", "speedup_low"))
    return low >= factor and speedup >= LEAST_GAIN
