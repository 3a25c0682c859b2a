"""Bayesian optimisation: where to look next in a large space. It keeps no state, as each call has the rows.

The model is a Gaussian process in which each knob mostly has an effect of its own, so one trial says something
about every config that shares a value with it. That matters when a search gets 14 trials.
"""

import heapq
import random
import sys
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from farm.tuning.space import Family, Point, is_ordered

_INTERACTION = 0.3  # the variance that knobs have together, where those of single knobs sum to 1
_NOISE = 0.01
_REACH = 2.0  # in steps of a size, over which times stay alike
_MOST_MODELLED = 300
_POOL = 500
_LEADERS = 3


def suggest(
    family: Family, times: Mapping[Point, float | None], taken: Collection[Point], wanted: int, seed: int
) -> list[Point]:
    """New points. `times` holds None for a point that failed; `taken` are chosen, but not yet measured."""
    draw, worst = random.Random(seed), max(filter(None, times.values()), default=1.0)
    scores = {point: time or worst for point, time in times.items()}
    fastest = heapq.nsmallest(_MOST_MODELLED, scores, key=scores.__getitem__)
    # This many distinct draws include every point of a space that is small or nearly used up.
    indices = draw.sample(
        range(min(family.size, sys.maxsize)), min(family.size, _POOL + len(times) + len(taken))
    )
    near = [point for leader in fastest[:_LEADERS] for point in family.neighbours(leader)]
    offered = dict.fromkeys([*draw.sample(near, min(len(near), _POOL)), *map(family.point_numbered, indices)])
    pool = [point for point in offered if point not in times and point not in taken][: 2 * _POOL]
    if not fastest or len(pool) <= wanted:
        return pool[:wanted]
    draw.shuffle(pool)  # where the model sees no difference, the order of a knob's values must not decide
    return _most_promising(family, {point: scores[point] for point in fastest}, pool, wanted)


def _most_promising(
    family: Family, times: Mapping[Point, float], pool: Sequence[Point], wanted: int
) -> list[Point]:
    """By expected improvement. Each choice counts as measured at its prediction, so that the next is unlike it."""
    points, known = np.array([*times, *pool]), len(times)
    logs = np.log(list(times.values()))
    # Compress the slow times, or they would hide the differences among the fast ones.
    logs = np.log1p(4 * (logs - logs.min()))
    values = (logs - logs.mean()) / (logs.std() or 1.0)
    covariance = _covariance(family, points)
    gains = np.linalg.solve(covariance[:known, :known] + _NOISE * np.eye(known), covariance[:known, known:])
    means = values @ gains
    spread = covariance[known:, known:] - covariance[known:, :known] @ gains
    best, chosen = values.min(), list[int]()
    for _ in range(min(wanted, len(pool))):
        deviations = np.sqrt(np.maximum(spread.diagonal(), 1e-9))
        z = (best - means) / deviations
        improvement = deviations * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        improvement[chosen] = -np.inf
        chosen.append(pick := int(improvement.argmax()))
        best = min(best, means[pick])
        spread = spread - np.outer(spread[pick], spread[pick]) / (spread[pick, pick] + _NOISE)
    return [pool[index] for index in chosen]


def _covariance(family: Family, points: np.ndarray) -> np.ndarray:
    alike = []
    for axis, values in enumerate(family.knobs.values()):
        if len(values) == 1:
            continue
        if is_ordered(values):
            ranks = np.argsort(np.argsort(values))[points[:, axis]] / max(_REACH, len(values) / 4)
            alike.append(np.exp(-(np.subtract.outer(ranks, ranks) ** 2) / 2))
        else:
            alike.append(np.equal.outer(points[:, axis], points[:, axis]).astype(float))
    return 1 + np.mean(alike, axis=0) + _INTERACTION * np.prod([(1 + 2 * each) / 3 for each in alike], axis=0)
