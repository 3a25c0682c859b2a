"""Judges one night's rows against the ledger, to find what to measure again, the verdicts, and the next baseline."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from farm.analysis.gate.case_selector import NamedCases
from farm.analysis.judging import DESCRIPTION, Evidence, gather, judge, status_masks
from farm.core import verdicts as v
from farm.core.settings import Settings
from farm.core.status import MISMATCH
from farm.core.trials import RECHECK
from farm.stats.across_processes import CALM, FEWEST_TO_TRIM, Processes, least
from farm.store.gate.ledger import AT_BASELINE, Ledger
from farm.store.gate.records import case_verdicts

FIRST_BASELINE = FEWEST_TO_TRIM
"""A case is measured in this many processes on its first night."""
FULL_BASELINE = 12
"""Later nights add one process each, up to this many. Then the baseline is fixed, so that slow drift shows."""
FEWEST_CONFIRMATIONS = 3

_PROMISING_SCORE = 2.5  # Below this score, more processes would seldom prove a change.


class GateEvaluation:
    """A GateEvaluation judges the rows that a night has so far.

    Each of its arrays has one item for each case of the night or the ledger.
    """

    def __init__(
        self,
        ledger: Ledger,
        rows: pd.DataFrame,
        identity: Sequence[str],
        settings: Settings,
        known: NamedCases,
    ) -> None:
        self._most_rechecks, self._effect = settings.confirmations, np.log1p(settings.min_effect)
        self.judgement = judgement = judge(
            _baseline_of(ledger), gather(rows, identity), identity, settings.min_effect
        )
        self._before, self._after, self._estimate = (
            judgement.base_cases,
            judgement.new_cases,
            judgement.estimate,
        )
        self._verdicts = judgement.table["verdict"].to_numpy(object)
        self._passes, _, _ = status_masks(self._after["status"])
        self._rechecks = self._after["rechecks"].fillna(0).to_numpy()
        self._has_rounds_left = (
            rows.loc[rows["stage"] == RECHECK, "repeat"].nunique() < settings.confirmations
        )
        self._undecided_limit = v.undecided_limit(settings.max_undecided)
        self._known = known.among(judgement.table)

    def cases_to_recheck(self) -> pd.DataFrame:
        """Returns the cases to measure in one more process.

        `quiet_control_us` is the best time of each one's control.
        """
        judgement = self.judgement
        unproven = (self._after["failed_rows"] == 1) & (self._after["status"] != MISMATCH)
        failure = self._is(v.BROKEN) & unproven.to_numpy(bool) & ~self._known & ~self._failed_gate(v.BROKEN)
        no_baseline = self._passes & (self._estimate.base_count == 0) & (judgement.new.count < FIRST_BASELINE)
        wanted = (failure | no_baseline | self._time_in_doubt()) & (self._rechecks < self._most_rechecks)
        quiet_control_us = np.exp(np.fmin(least(judgement.base.controls), least(judgement.new.controls)))
        return judgement.table.assign(quiet_control_us=quiet_control_us)[wanted]

    def _time_in_doubt(self) -> np.ndarray:
        """Marks the passing cases whose change of time another process could confirm or rule out."""
        estimate, unconfirmed = self._estimate, self._rechecks < FEWEST_CONFIRMATIONS
        promising = (estimate.new_count < FEWEST_TO_TRIM) | (estimate.score >= _PROMISING_SCORE)
        slower = (np.minimum(estimate.own, estimate.change) >= self._effect) & promising
        # An unproven gain does no harm, so it gets only a few rechecks.
        faster = (np.maximum(estimate.own, estimate.change) <= -self._effect) & unconfirmed
        # While the night would fail as inconclusive, every undecided case is worth another process.
        is_inconclusive = v.share_undecided(case_verdicts(self.judgement.table)) > self._undecided_limit
        is_open = slower | faster | (self._rechecks == 0) | is_inconclusive
        undecided = self._is(v.UNDECIDED) & is_open & self._has_rounds_left
        changed = self._is(v.REGRESSED, v.IMPROVED) | self._failed_gate(v.REGRESSED)
        return self._passes & (undecided | (changed & unconfirmed) | self._is_still_slow())

    def _is_still_slow(self) -> np.ndarray:
        """A regressed case stays regressed until it is shown to be fixed."""
        unproven = self._is(v.UNDECIDED) & (self._estimate.own >= self._effect / 2)
        return self._failed_gate(v.REGRESSED) & unproven

    def verdicts(self, night: str) -> pd.DataFrame:
        """Returns the night's verdicts. Unlike those between two runs, they allow for what failed the gate before."""
        verdicts, notes = self._verdicts.copy(), self.judgement.table["note"].to_numpy(object).copy()
        was_slow = self._failed_gate(v.REGRESSED) & self._passes
        still_slow = self._is_still_slow()
        verdicts[still_slow], notes[still_slow] = v.REGRESSED, "not shown to be fixed"
        is_cleared = ~np.isin(verdicts, v.AGAINST)
        notes[was_slow & is_cleared] = "no longer regressed"

        recovered = self._was(v.BROKEN) & self._passes & is_cleared
        verdicts[recovered], notes[recovered] = v.FIXED, "was failing"
        notes[self._known & (verdicts == v.FIXED)] = "passes, so it can leave known_failures"
        excused = self._known & self._is(v.BROKEN, v.MISSING) & self._after["status"].notna().to_numpy()
        notes[excused] = ["known; " + note for note in notes[excused]]

        fails_gate = np.isin(verdicts, v.AGAINST) & ~excused
        since = self._before["since"].where(self._failed_gate(*v.AGAINST), night).where(fails_gate, None)
        return self.judgement.table.assign(verdict=verdicts, note=notes, fails_gate=fails_gate, since=since)

    def ledger(self, verdicts: pd.DataFrame) -> Ledger:
        """Returns the ledger for the next night, in which each case's baseline is kept, extended or started again."""
        judgement, estimate = self.judgement, self._estimate
        # A lucky night must not become the baseline, so a gain moves the baseline on its second night.
        is_first = (estimate.base_count == 0) & ~self._is(v.INCOMPARABLE)
        restarts = self._passes & (is_first | (self._is(v.IMPROVED) & self._was(v.IMPROVED)))
        steady = self._passes & ~verdicts["fails_gate"].to_numpy(bool) & ~self._is(v.IMPROVED)
        calmer = steady & (estimate.machine < -2 * CALM)
        grows = steady & (np.abs(estimate.own) < self._effect) & (estimate.base_count < FULL_BASELINE)
        # Only a night's first process extends the baseline. A case is rechecked because it looked odd,
        # and one night should not outweigh the others.
        first = np.arange(judgement.new.medians.shape[1]) == 0
        added = judgement.new.where((restarts | calmer)[:, None] | (grows[:, None] & first))
        baseline = Processes.joined(judgement.base.where(~restarts[:, None]), added).calm()

        # New kernels that take the same time are reported once. If they may explain a change, they stay reported.
        is_same = steady & (verdicts["verdict"] == v.SAME).to_numpy(bool)
        takes_kernels = restarts | (is_same & self._after["kernels"].notna().to_numpy())
        # Only `farm accept` replaces an answer, so that small changes cannot add up.
        takes_answer = self._passes & self._before["answer"].isna().to_numpy() & ~self._is(v.INCOMPARABLE)
        renewed = {"status": self._passes, "kernels": takes_kernels, "answer": takes_answer}
        described = {
            f"base_{name}": self._after[name]
            .astype(object)
            .where(renewed.get(name, restarts), self._before[name])
            for name in AT_BASELINE
        }
        ledger = Ledger(
            verdicts.assign(kernels=self._after["kernels"], answer=self._after["answer"], **described),
            baseline.last(FULL_BASELINE),
            judgement.new,
        )
        return ledger.only((verdicts["status"].notna() | ledger.table["base_status"].notna()).to_numpy())

    def _is(self, *verdicts: str) -> np.ndarray:
        """Marks the cases that have one of these verdicts tonight."""
        return np.isin(self._verdicts, verdicts)

    def _was(self, *verdicts: str) -> np.ndarray:
        """Marks the cases that had one of these verdicts on the night before."""
        return self._before["was"].isin(verdicts).to_numpy()

    def _failed_gate(self, *verdicts: str) -> np.ndarray:
        """Marks the cases that failed the gate with one of these verdicts on the night before."""
        return self._was(*verdicts) & self._before["failed_gate"].eq(True).to_numpy(bool)


def _baseline_of(ledger: Ledger) -> Evidence:
    """Returns the baseline as one side of a comparison, with the last verdict in `was`, `failed_gate` and `since`."""
    table = ledger.table
    at_baseline = {name: table[f"base_{name}"] for name in AT_BASELINE}
    cases = table[[*DESCRIPTION, "since"]].assign(
        **at_baseline, was=table["verdict"], failed_gate=table["fails_gate"]
    )
    return Evidence(cases, ledger.baseline)


def with_rescaled_controls(ledger: Ledger, gate: GateEvaluation) -> Ledger:
    """Returns the ledger with its control times raised towards tonight's, for when the control's own code has changed.

    The new code gets the blame only for a slowdown of the control that the cases do not share. Any other shift may
    be the machine's and may hide a regression, so it stays, and leaves the cases undecided.
    """
    judgement = gate.judgement
    shifts = least(judgement.new.controls) - least(judgement.base.controls)
    if not (is_known := np.isfinite(shifts) & np.isfinite(judgement.estimate.change)).any():
        return ledger
    shared = max(0.0, float(np.median(judgement.estimate.change[is_known])))
    controls = ledger.baseline.controls + max(0.0, float(np.median(shifts[is_known])) - shared)
    return replace(ledger, baseline=replace(ledger.baseline, controls=controls))
