"""Chooses the next configs to try in a large space, by Bayesian optimisation.

It keeps no state, because every call is given all the results so far. The model is a Gaussian process in which each
knob mostly acts by itself. So one trial says something about every config that shares a value with it, which
matters when a search gets only 14 trials.
"""

import heapq
import random
import sys
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from farm.tuning.space import Family, Point, is_ordered

# This is the variance from knobs that act together. The variances of the single knobs sum to 1.
_INTERACTION = 0.3
_NOISE = 0.01
# Times stay similar over about this many steps along a numeric knob.
_LENGTH_SCALE = 2.0
_MOST_MODELLED = 300
_POOL_SIZE = 500
_LEADERS = 3


def suggest(
    family: Family, times: Mapping[Point, float | None], taken: Collection[Point], wanted: int, seed: int
) -> list[Point]:
    """Returns up to `wanted` new points to try.

    `times` holds the measured points, with None for one that failed. The points in `taken` are chosen, but not yet
    measured.
    """
    generator, worst = random.Random(seed), max(filter(None, times.values()), default=1.0)
    scores = {point: time or worst for point, time in times.items()}
    fastest = heapq.nsmallest(_MOST_MODELLED, scores, key=scores.__getitem__)
    # This many distinct draws include every point of a space that is small or nearly used up.
    indices = generator.sample(
        range(min(family.size, sys.maxsize)), min(family.size, _POOL_SIZE + len(times) + len(taken))
    )
    near = [point for leader in fastest[:_LEADERS] for point in family.neighbours(leader)]
    offered = dict.fromkeys(
        [*generator.sample(near, min(len(near), _POOL_SIZE)), *map(family.point_numbered, indices)]
    )
    pool = [point for point in offered if point not in times and point not in taken][: 2 * _POOL_SIZE]
    if not fastest or len(pool) <= wanted:
        return pool[:wanted]
    # Where the model sees no difference, the order of a knob's values must not decide.
    generator.shuffle(pool)
    return _most_promising(family, {point: scores[point] for point in fastest}, pool, wanted)


def _most_promising(
    family: Family, times: Mapping[Point, float], pool: Sequence[Point], wanted: int
) -> list[Point]:
    """Returns the points of the pool that have the largest expected improvement.

    Each chosen point then counts as measured at its predicted time, so that the next choice is different from it.
    """
    points, known = np.array([*times, *pool]), len(times)
    logs = np.log(list(times.values()))
    # Compress the slow times, or they would hide the differences among the fast ones.
    logs = np.log1p(4 * (logs - logs.min()))
    values = (logs - logs.mean()) / (logs.std() or 1.0)
    covariance = _covariance(family, points)
    weights = np.linalg.solve(covariance[:known, :known] + _NOISE * np.eye(known), covariance[:known, known:])
    means = values @ weights
    posterior = covariance[known:, known:] - covariance[known:, :known] @ weights
    best, chosen = values.min(), list[int]()
    for _ in range(min(wanted, len(pool))):
        deviations = np.sqrt(np.maximum(posterior.diagonal(), 1e-9))
        z = (best - means) / deviations
        improvement = deviations * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        improvement[chosen] = -np.inf
        chosen.append(pick := int(improvement.argmax()))
        best = min(best, means[pick])
        posterior = posterior - np.outer(posterior[pick], posterior[pick]) / (posterior[pick, pick] + _NOISE)
    return [pool[index] for index in chosen]


def _covariance(family: Family, points: np.ndarray) -> np.ndarray:
    """Returns the Gaussian process's covariance between every two points."""
    similarities = []
    for axis, values in enumerate(family.knobs.values()):
        if len(values) == 1:
            continue
        if is_ordered(values):
            ranks = np.argsort(np.argsort(values))[points[:, axis]] / max(_LENGTH_SCALE, len(values) / 4)
            similarities.append(np.exp(-(np.subtract.outer(ranks, ranks) ** 2) / 2))
        else:
            similarities.append(np.equal.outer(points[:, axis], points[:, axis]).astype(float))
    return (
        1
        + np.mean(similarities, axis=0)
        + _INTERACTION * np.prod([(1 + 2 * similarity) / 3 for similarity in similarities], axis=0)
    )
