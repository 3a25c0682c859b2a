"""Suggests the commands that measure undecided cases in more processes."""

import math

import numpy as np

from farm.analysis.judging import Judgement
from farm.core.command_line import command_of
from farm.core.verdicts import UNDECIDED
from farm.store.runs.reading import StoredRun

_FEWEST_REPEATS, _MOST_REPEATS = 5, 50
_ERRORS_PER_EFFECT = 3


def repeats_needed(judgement: Judgement, min_effect: float) -> int | None:
    """Estimates how many processes a side would decide most of the undecided cases. Returns None if there are none."""
    undecided = (judgement.table["verdict"] == UNDECIDED).to_numpy()
    if not undecided.any():
        return None
    estimate = judgement.estimate
    have = np.minimum(estimate.base_count, estimate.new_count)[undecided]
    effect = math.log1p(min_effect)
    distance = np.maximum(np.abs(estimate.own[undecided]) / 2, effect)
    needed = have * (_ERRORS_PER_EFFECT * estimate.error[undecided] / distance) ** 2
    wanted = min(np.quantile(np.nan_to_num(needed), 0.75), _MOST_REPEATS)
    return max(_FEWEST_REPEATS, math.ceil(wanted), int(have.max()) + 2)


def command_for_more(run: StoredRun, repeats: int) -> str:
    """Returns a command that measures more repeats. It resumes a plain run, and measures any other run anew."""
    manifest, name = run.manifest, run.location.name
    repeats = max(repeats, manifest.settings.repeats + 1)
    if manifest.plan == "run":
        return command_of("run", manifest, "--resume", "--name", name, "--repeats", str(repeats))
    return command_of("run", manifest, "--name", f"{name}-again", "--repeats", str(repeats))
