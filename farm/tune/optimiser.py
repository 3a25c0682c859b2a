"""Asks Optuna where to look next in a large space. It keeps no state: each call starts from the rows."""

import math
import random
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from farm.tune.space import Family, Point, is_ordered

_RANDOM_TRIALS = 6
_MOST_STEPS = 200


def suggest(
    family: Family, times: Mapping[Point, float | None], taken: Collection[Point], wanted: int, seed: int
) -> list[Point]:
    """New points. `times` holds None for a point that failed; `taken` are chosen, but not yet measured."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
        )
    study = optuna.create_study(sampler=sampler)
    orders = {name: _order(values) for name, values in family.knobs.items()}
    space = {name: _distribution(values) for name, values in family.knobs.items()}
    worst = max((time for time in times.values() if time), default=1.0)
    for point, time in times.items():
        ranks = {name: order.index(index) for (name, order), index in zip(orders.items(), point, strict=True)}
        value = math.log(time or 2 * worst)
        study.add_trial(optuna.trial.create_trial(params=ranks, distributions=space, value=value))

    walker, seen, chosen = random.Random(seed), {*times, *taken}, []
    for _ in range(min(wanted, family.size - len(seen))):
        ranks = study.ask(space).params
        point = _new_point_near(
            tuple(order[ranks[name]] for name, order in orders.items()), family, seen, walker
        )
        seen.add(point)
        chosen.append(point)
    return chosen


def _order(values: tuple[Any, ...]) -> list[int]:
    """A knob lists its default first, but the optimiser must see sizes in order."""
    indices = range(len(values))
    return sorted(indices, key=values.__getitem__) if is_ordered(values) else list(indices)


def _distribution(values: tuple[Any, ...]) -> BaseDistribution:
    count = len(values)
    return IntDistribution(0, count - 1) if is_ordered(values) else CategoricalDistribution(range(count))


def _new_point_near(point: Point, family: Family, seen: Collection[Point], walker: random.Random) -> Point:
    """In a discrete space the optimiser often names a point again."""
    for _ in range(_MOST_STEPS):
        if point not in seen:
            return point
        neighbours = list(family.neighbours(point))
        point = walker.choice([each for each in neighbours if each not in seen] or neighbours)
    return next(each for each in family.points() if each not in seen)
