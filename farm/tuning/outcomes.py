"""Works out the result of a tuning run for each case. This module imports neither torch nor Ray."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from farm.core.candidate import Candidate
from farm.core.loaded_files import files_of
from farm.core.manifest import Manifest
from farm.core.rows import Row
from farm.core.status import FAILURES, OK, UNSUPPORTED
from farm.core.trials import (
    BETWEEN,
    CANDIDATE,
    DEFAULT,
    DROPPED,
    DUPLICATE,
    EXPANDED,
    INTERPRETER,
    NO_DEFAULT,
    SEARCH,
    TIE,
    UNCHECKED,
    UNCONFIRMED,
    UNRANKED,
    UNTRIED,
    WIN,
)
from farm.store.runs.reading import StoredRun
from farm.tuning.best_configs import best_configs, files_by_implementation
from farm.tuning.case_outcome import Outcome, TrialCounts
from farm.tuning.race_rows import mixes_timers, with_latest_timer
from farm.tuning.run_logs import as_recorded, finished_logs
from farm.tuning.search_log import SearchLog


def outcomes(run: StoredRun) -> list[Outcome]:
    """Returns an outcome for each case and kind of device, in the order of the input.

    A run that tuned nothing has none.
    """
    return outcomes_of(finished_logs(run.rows().to_pylist(), run.manifest.settings), run.manifest)


def outcomes_of(logs: Sequence[SearchLog], manifest: Manifest) -> list[Outcome]:
    """Returns the outcomes of the searches, with what the run found after them: ranges, and the models' verdicts."""
    # A size that was left to a range has no row of an implementation, so the files come from all cases of its op.
    rows_of_op: defaultdict[str, list[Row]] = defaultdict(list)
    for log in logs:
        rows_of_op[log.baseline["op"]] += log.rows
    files = {op: files_by_implementation(rows) for op, rows in rows_of_op.items()}
    found = []
    for log in as_recorded(logs, manifest.config_files):
        outcome = _apply_manifest(outcome_of(log, manifest.settings.repeats), manifest)
        tables = manifest.config_tables.get(outcome.kind, ())
        found.append(
            replace(outcome, best_configs=best_configs(log, tables, outcome.winner, files[outcome.op]))
        )
    between, with_ranges = set(manifest.between), [outcome for outcome in found if outcome.ranges]
    # A case that an earlier session searched keeps its own result.
    return [
        _estimate_from_range(outcome, with_ranges)
        if outcome.key in between and outcome.verdict == UNTRIED and not outcome.fault
        else outcome
        for outcome in found
    ]


def _apply_manifest(outcome: Outcome, manifest: Manifest) -> Outcome:
    """Adds the outcome's ranges, or takes its winner back if it was dropped or still awaits a test."""
    cause = manifest.dropped.get(outcome.kind, {}).get(outcome.key)
    if outcome.winner not in (None, outcome.default) and (cause or _awaits_test(outcome, manifest)):
        verdict = DROPPED if cause else UNCONFIRMED
        cleared: dict[str, Any] = dict.fromkeys(("launch_us", "solution", "checked_calls"))
        winner = None if outcome.verdict == NO_DEFAULT else outcome.default
        return replace(
            outcome, verdict=verdict, winner=winner, tuned_us=outcome.default_us, why_dropped=cause, **cleared
        )
    return replace(outcome, ranges=tuple(manifest.ranges.get(outcome.kind, {}).get(outcome.key, ())))


def _awaits_test(outcome: Outcome, manifest: Manifest) -> bool:
    """Returns whether a model has yet to judge the winner, or it is not yet checked at the ends of its entry."""
    return manifest.model == [] or any(
        key == outcome.key and (not outcome.winner or file.checked.get(count) != outcome.winner.config)
        for file in manifest.config_files
        for count, key in file.keys.items()
    )


def _estimate_from_range(outcome: Outcome, with_ranges: Sequence[Outcome]) -> Outcome:
    """Gives a case that was not searched the winner whose range holds it, if there is one.

    The tuned time is then an estimate, from the smallest gain that was measured in the range.
    """
    for owner in (other for other in with_ranges if other.kind == outcome.kind):
        for size_range in owner.ranges:
            if outcome.default_us and size_range.holds(outcome.command):
                tuned_us = outcome.default_us / size_range.gain_low
                return replace(outcome, verdict=BETWEEN, winner=owner.winner, tuned_us=tuned_us)
    return replace(outcome, verdict=BETWEEN)


def outcome_of(log: SearchLog, processes: int = 1) -> Outcome:
    """Returns the outcome of one search. A win must be confirmed in this many `processes`."""
    races = log.confirmations() if log.is_decided(processes) else []
    winner: Candidate | None = log.default
    default_us = tuned_us = log.baseline["median_us"]
    confirmation = None
    row = races[-1][CANDIDATE] if races else log.baseline
    if log.default_fault:
        verdict, default_us = NO_DEFAULT, None
        winner = log.challenger if races else None
        times = [race[CANDIDATE]["median_us"] or 0.0 for race in with_latest_timer(races)]
        tuned_us = median(times) if times else None
    elif any(map(mixes_timers, (race.values() for race in races))):
        verdict, row = UNRANKED, log.baseline
    elif races and (confirmation := log.confirmation):
        verdict, default_us, tuned_us = TIE, confirmation.default_us, confirmation.default_us
        if confirmation.is_win:
            verdict, winner, tuned_us = WIN, log.challenger, confirmation.challenger_us
    else:
        verdict = UNCONFIRMED if log.challenger else TIE if log.tried else UNTRIED
    interpreted = log.is_interpreted + sum(row.get("timer") == INTERPRETER for row in log.tried.values())
    if verdict == TIE and (interpreted or (not races and any(map(mixes_timers, log.races(SEARCH))))):
        verdict = UNRANKED

    if log.is_interpreted:
        default_us = tuned_us = None
    checked_calls = sum(race[CANDIDATE].get("checked_calls") or 0 for race in races)
    # The last of these rows decides a digest. A winner had all its checks in its first confirmation.
    evidence = log.rows if winner == log.default else [race[CANDIDATE] for race in reversed(races)]
    return Outcome(
        key=row["key"],
        command=row["command"],
        op=row["op"],
        direction=row["direction"],
        dtype=row["dtype"],
        count=row["count"],
        target=row["target"],
        device=row["device"],
        kind=row["kind"],
        threads=row["threads"],
        environment=row["environment"],
        verdict=verdict,
        default=log.default,
        winner=winner,
        default_us=default_us,
        tuned_us=tuned_us,
        timer=row.get("timer"),
        default_launch_us=races[-1].get(DEFAULT, {}).get("launch_us") if races else None,
        launch_us=row.get("launch_us") if winner != log.default else None,
        solution=row.get("solution") if winner != log.default else None,
        checked_calls=(checked_calls or None) if winner != log.default else None,
        set_aside=tuple(sorted(log.set_aside)),
        challenger=log.challenger,
        confirmation=confirmation,
        trials=_count_trials(log),
        autotuned=log.chosen_by_triton,
        interpreted=interpreted,
        fault=log.race_fault or log.default_fault,
        files={path: digest for trial in evidence for path, digest in files_of(trial).items()},
        implementations=tuple(
            sorted({trial["implementation"] for trial in log.rows if trial["implementation"]})
        ),
        lacks_checks=not races and any(trial["stop_reason"] == UNCHECKED for trial in log.tried.values()),
        runner_up=_runner_up(log),
    )


def _runner_up(log: SearchLog) -> tuple[Candidate, float] | None:
    if log.challenger or log.default not in log.times or not (ranking := log.ranking()):
        return None
    return ranking[0], log.times[ranking[0]] / log.times[log.default]


def _count_trials(log: SearchLog) -> TrialCounts:
    ends = Counter(
        DUPLICATE if row["stop_reason"] == DUPLICATE else row["status"]
        for row in log.tried.values()
        if row["stop_reason"] != EXPANDED
    )
    failed = sum(ends[status] for status in FAILURES)
    return TrialCounts(ends.total(), ends[OK], failed, ends[UNSUPPORTED], ends[DUPLICATE])
