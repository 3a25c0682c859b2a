"""Chooses the few configs of an implementation that are raced on every case."""

from collections.abc import Collection, Sequence

import numpy as np

from farm.core.candidate import Candidate
from farm.inputs.workload import Case
from farm.stats.config_rule import DEFAULT_MAX_CONFIGS, choose_configs
from farm.tuning.tables.subjects import Subject

MOST_CONFIGS = 16
_ALL_ROUNDERS = 4


def shortlist(
    subject: Subject, cases: Sequence[Case], excluded: Collection[Candidate], count: int
) -> list[Candidate]:
    """Returns at most `count` fast configs, and further ones if a case would otherwise have none.

    The fast ones are those that serve the searched cases best together, then each case's best, then all-rounders.
    """
    pool = sorted({config for own in subject.slowdowns.values() for config in own} - set(excluded))
    ranked: list[Candidate] = []
    chosen: list[Candidate] = []
    if pool:
        slowdowns = _estimated_slowdowns(subject, pool)
        ranked = [pool[index] for index in np.argsort(np.log(slowdowns).mean(axis=0), kind="stable")]
        together = [pool[index] for index in choose_configs(slowdowns, min(DEFAULT_MAX_CONFIGS, len(pool)))]
        bests = filter(None, (best_config(subject, key, excluded) for key in subject.slowdowns))
        chosen = list(dict.fromkeys([*together, *ranked[:_ALL_ROUNDERS], *bests]))
        chosen += [config for config in ranked if config not in chosen][
            : max(DEFAULT_MAX_CONFIGS - len(chosen), 0)
        ]
    for fast in range(min(count, len(chosen)), -1, -1):
        completed = _serving_all(subject, cases, chosen[:fast], ranked, excluded)
        if len(completed) <= count or fast <= count // 2:
            break
    return sorted(completed)


def best_config(subject: Subject, key: str, excluded: Collection[Candidate]) -> Candidate | None:
    """Returns the fastest config in a case's search, or None if the case was not searched."""
    own = subject.slowdowns.get(key, {})
    return min(
        (config for config in sorted(own) if config not in excluded), key=own.__getitem__, default=None
    )


def _estimated_slowdowns(subject: Subject, pool: Sequence[Candidate]) -> np.ndarray:
    """Returns a row for each searched case, and a column for each config.

    A search times only some configs. Another is taken to be as slow as it was elsewhere, but no better than the
    case's median config. One that `where` forbids counts as twice the slowest.
    """
    searched = [case for case in subject.cases if case.key in subject.slowdowns]
    seen = np.log([[subject.slowdowns[case.key].get(config, np.nan) for config in pool] for case in searched])
    medians = np.log([[np.median(list(subject.slowdowns[case.key].values()))] for case in searched])
    filled = np.exp(np.where(np.isnan(seen), np.maximum(np.nanmean(seen, axis=0), medians), seen))
    allowed = [[subject.allows(case.signature, config) for config in pool] for case in searched]
    return np.where(allowed, filled, 2 * filled.max())


def _serving_all(
    subject: Subject,
    cases: Sequence[Case],
    chosen: Sequence[Candidate],
    ranked: Sequence[Candidate],
    excluded: Collection[Candidate],
) -> list[Candidate]:
    """Adds configs until every case has one that it allows. Those that most of the cases allow are taken first."""
    completed = list(chosen)
    for case in cases:
        if any(subject.allows(case.signature, config) for config in completed):
            continue
        offered = [
            config
            for config in dict.fromkeys([*ranked, *subject.some_configs(case.signature)])
            if config not in excluded and subject.allows(case.signature, config)
        ]
        if offered:
            completed.append(
                max(offered, key=lambda config: sum(subject.allows(own.signature, config) for own in cases))
            )
    return completed
