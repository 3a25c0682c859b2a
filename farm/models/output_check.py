"""Decides whether a model's results with some winners agree with its results without them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor

from farm.models.agreement import Output, difference, is_whole, outputs_of
from farm.models.decisions import Decision, Decisions, is_changed

# With winners, an output may differ by this many times the difference between two calls without winners.
_SCATTER_FACTOR = 4
# An output that may differ by this much would pass whatever the winners do.
_USELESS_LIMIT = 1.0

Surroundings = AbstractContextManager[Any]


class OutputCheck:
    """An OutputCheck holds what a model gives without winners, and compares other calls with that.

    Whole numbers and texts, such as tokens, hide the values that they were chosen from. So for a model that
    returns any, the check also compares the scores behind each of its decisions.
    """

    def __init__(self, call: Callable[..., Any]) -> None:
        """`call` calls the model inside the contexts that it is given, and returns the model's result."""
        self._call = call
        self._outputs = _Expected(outputs_of(call()), outputs_of(call()))
        self._decisions: Sequence[Decision] = ()
        self._followed = self._scores = _Expected([], [])
        """These two hold the outputs and the scores of calls that make the first call's choices."""
        if any(map(is_whole, self._outputs.values)):
            outputs, self._decisions = self._follow()
            outputs_again, decisions_again = self._follow()
            self._followed = _Expected(outputs, outputs_again)
            self._scores = _Expected(_scores_of(self._decisions), _scores_of(decisions_again))

    @property
    def has_evidence(self) -> bool:
        """Says whether a wrong winner could show. A flag or a text may be the same whatever the model computes."""
        return any(
            isinstance(value, Tensor) and value.numel() > (1 if is_whole(value) else 0)
            for value in (*self._outputs.steady_values, *self._scores.steady_values)
        )

    def changed_choices(self, winners: Surroundings, limit: float) -> int | None:
        """Returns how many whole-number outputs the winners change at near ties, or None if they change more.

        `limit` is the greatest relative error that a floating-point value may have.
        """
        outputs = outputs_of(self._call(winners))
        unequal = self._outputs.count_unequal(outputs)
        if not unequal and not self._outputs.accepts(outputs, limit):
            return None
        if not self._decisions:
            return None if unequal else 0
        outputs, decisions = self._follow(winners)
        scores = _scores_of(decisions)
        if not (self._followed.accepts(outputs, limit) and self._scores.accepts(scores, limit)):
            return None
        if not unequal:
            return 0
        # A choice depends only on the gaps between its scores, so their error must be small beside those gaps.
        errors = [
            difference([wanted.scores], [got.scores], is_centred=True).error
            for wanted, got in zip(self._decisions, decisions, strict=False)
            if is_changed(wanted, got)
        ]
        return unequal if errors and max(errors) <= limit else None

    def _follow(self, *surroundings: Surroundings) -> tuple[list[Output], list[Decision]]:
        """Calls the model with the first call's choices, and returns its outputs and its own decisions."""
        decisions = Decisions(self._decisions)
        return outputs_of(self._call(*surroundings, decisions)), decisions.made


class _Expected:
    """An _Expected holds the values of a call without winners, and how far a second such call was from them."""

    def __init__(self, values: list[Output], again: list[Output]) -> None:
        self.values = values
        pairs = zip(values, again, strict=True) if len(values) == len(again) else ()
        scatter = {position: difference([first], [second]) for position, (first, second) in enumerate(pairs)}
        self._least_limits = {
            position: _SCATTER_FACTOR * found.error
            for position, found in scatter.items()
            if not found.unequal and _SCATTER_FACTOR * found.error < _USELESS_LIMIT
        }
        """A value that changes by itself, such as a time stamp, says nothing about the winners and is left out."""

    @property
    def steady_values(self) -> list[Output]:
        return [self.values[position] for position in self._least_limits]

    def count_unequal(self, got: Sequence[Output]) -> int:
        """Counts the whole numbers and texts that differ. A sequence of another length counts as one."""
        if len(got) != len(self.values):
            return min(1, len(self._least_limits))
        whole = (position for position in self._least_limits if is_whole(self.values[position]))
        differences = (difference([self.values[position]], [got[position]]) for position in whole)
        return sum(found.unequal or bool(found.error) for found in differences)

    def accepts(self, got: Sequence[Output], limit: float) -> bool:
        return not self.count_unequal(got) and all(
            difference([self.values[position]], [got[position]]).error <= max(limit, least_limit)
            for position, least_limit in self._least_limits.items()
        )


def _scores_of(decisions: Sequence[Decision]) -> list[Output]:
    return [decision.scores for decision in decisions]
