"""The commands that gather the evidence which undecided cases lack."""

import math
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np

from farm.regress.judging import Judgement
from farm.regress.verdicts import UNDECIDED
from farm.settings import SETTINGS, flag
from farm.store.reading import StoredRun
from farm.workloads.files import STANDARD_INPUT, display_name

_FEWEST_REPEATS, _MOST_REPEATS = 5, 50
_ERRORS_PER_EFFECT = 3
_NOT_REPEATED = ("name", "resume", "retry_failures", "repeats")


def repeats_needed(judgement: Judgement, min_effect: float) -> int | None:
    """About enough processes a side for most of the undecided cases, or None if there are none."""
    undecided = (judgement.table["verdict"] == UNDECIDED).to_numpy()
    if not undecided.any():
        return None
    found = judgement.estimate
    have = np.minimum(found.base_count, found.new_count)[undecided]
    effect = math.log1p(min_effect)
    distance = np.maximum(np.abs(found.own[undecided]) / 2, effect)
    needed = have * (_ERRORS_PER_EFFECT * found.error[undecided] / distance) ** 2
    wanted = min(np.quantile(np.nan_to_num(needed), 0.75), _MOST_REPEATS)
    return max(_FEWEST_REPEATS, math.ceil(wanted), int(have.max()) + 2)


def command_for_more(run: StoredRun, repeats: int) -> str:
    """A plain run grows by resuming it. Any other is measured anew."""
    manifest, name = run.manifest, run.location.name
    repeats = max(repeats, manifest["settings"].get("repeats", 1) + 1)
    if manifest.get("plan", "run") == "run":
        return command_of("run", manifest, "--resume", "--name", name, "--repeats", str(repeats))
    return command_of("run", manifest, "--name", f"{name}-again", "--repeats", str(repeats))


def command_of(verb: str, manifest: Mapping[str, Any], *more: str) -> str:
    """The run's own files and settings, as far as `farm VERB` takes them."""
    from farm.cli.options import JUDGING, RUNNING

    paths = (each["path"] for each in manifest["inputs"])
    words = [
        "farm",
        verb,
        *(STANDARD_INPUT if path == display_name(STANDARD_INPUT) else path for path in paths),
    ]
    for name in (*RUNNING, *(JUDGING if verb == "nightly" else ())):
        default = SETTINGS[name].default
        value = manifest["settings"].get(name, default)
        value = tuple(value) if isinstance(value, list) else value
        if name not in _NOT_REPEATED and value != default:
            for each in value if isinstance(value, tuple) else [value]:
                words += [flag(name)] if each is True else [flag(name), str(each)]
    return shlex.join([*words, *more])
