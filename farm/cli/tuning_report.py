"""Prints a tuning run's summary: the gain of each case, and the time saved per pass."""

import shlex
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from farm.analysis.labels import labels
from farm.analysis.results import as_frame, fold
from farm.cli.summary import print_failures, print_location, print_unsupported
from farm.cli.terminal import print_table, say, wrapped
from farm.core.formatting import counted, duration, speed_up, three_digits
from farm.core.manifest import ModelGain
from farm.core.masking import shell_command
from farm.core.trials import BETWEEN, DROPPED, NO_DEFAULT, TIE, UNCONFIRMED, UNRANKED, UNTRIED, WIN
from farm.report.model_text import model_lines
from farm.report.tuned_cases import HOW_TO_ADD_CANDIDATES, TunedCase, tuned_cases
from farm.store.runs.reading import StoredRun
from farm.tuning.case_outcome import Outcome
from farm.tuning.outcomes import outcomes as read_outcomes
from farm.tuning.totals import TuningTotals, best_configs_by_implementation, totals_by_kind

_NUMBERS = ("speed-up", "interval", "default", "best other", "count", "saved")
_VERDICTS = {
    WIN: "faster",
    TIE: "where the default stays",
    UNRANKED: "only checked",
    DROPPED: "whose winner was dropped",
    BETWEEN: "left to ranges",
    UNTRIED: "with nothing else tried",
    UNCONFIRMED: "not yet confirmed",
    NO_DEFAULT: "without a working default",
}
_MOST_FAILURES = 50
_MOST_UNMEASURED = 5


def print_tuning_report(run: StoredRun) -> None:
    """Prints what `farm tune` shows when it ends."""
    outcomes = read_outcomes(run)
    for totals in totals_by_kind(outcomes):
        is_cut_short = bool(run.manifest.cut_short) or run.state != "finished"
        _print_kind(totals, is_cut_short=is_cut_short, is_a_pass=not run.manifest.config_files)
    _print_unmeasured(run, outcomes)
    if faults := [outcome.fault for outcome in outcomes if outcome.fault]:
        results = fold(as_frame(pa.Table.from_pylist(faults))).table
        print_failures(run, results, _MOST_FAILURES)
        print_unsupported(run, results, "default")
    _print_export_commands(run)
    _print_trials(run, outcomes)
    _print_set_aside(outcomes, may_allow=not run.manifest.config_files)
    _print_interpreted(outcomes)
    if unchecked := sum(outcome.lacks_checks for outcome in outcomes):
        advice = "Go on with --resume and a longer --winner-check-time."
        say(wrapped(f"Time ran out during the checks of {counted(unchecked, 'faster candidate')}. {advice}"))
    for cause, number in Counter(outcome.why_dropped for outcome in outcomes if outcome.why_dropped).items():
        say(wrapped(f"Dropped {counted(number, 'winner')}: {cause}"))
    if run.manifest.model:
        say()
    for gain in run.manifest.model or ():
        _print_model(gain)
    _print_counts(run, outcomes)
    _print_config_files(run, outcomes)


def _print_config_files(run: StoredRun, outcomes: Sequence[Outcome]) -> None:
    """Prints what each file of a serving engine will hold, and the command that writes them."""
    if not (files := run.manifest.config_files):
        return
    if any(outcome.interpreted or outcome.target.startswith("cpu") for outcome in outcomes):
        say(
            "Triton's interpreter tunes nothing, so this run has no files to export. Tune on the server's GPU."
        )
        return
    say()
    for file in files:
        lacking = sorted(file.wrong_present.keys() - file.checked.keys())
        kept = len(file.keys) - len(file.checked) - len(lacking)
        say(file.name)
        say(
            f"  {counted(len(file.checked), 'winner')}, and the present choice at {counted(kept, 'token count')}"
        )
        for count in lacking:
            why = f"the present choice cannot stay, as {file.wrong_present[count]}"
            say(wrapped(f"Nothing can serve {counted(count, 'token')} yet: {why}"), fg="red")
    say("To write the files:")
    say(f"  farm export {shell_command([str(run.location), '--format', files[0].engine])} -o configs")


def _print_unmeasured(run: StoredRun, outcomes: Sequence[Outcome]) -> None:
    measured = {outcome.key for outcome in outcomes}
    if cases := [case for case in run.manifest.unmeasured if case.key not in measured]:
        say(f"Untried, and not in that estimate: {counted(len(cases), 'case')} that the budget did not reach")
        for case in cases[:_MOST_UNMEASURED]:
            say(f"  {case.count:,} x {case.command}")
        if len(cases) > _MOST_UNMEASURED:
            say(f"  and {len(cases) - _MOST_UNMEASURED:,} more; farm tune --format json lists all")


def _print_export_commands(run: StoredRun) -> None:
    names = {table.implementation for tables in run.manifest.config_tables.values() for table in tables}
    if names:
        say("To write a rule that picks a config for any size, as Python or as a C header:")
    for name in sorted(names):
        choice = ["--implementation", name] if len(names) > 1 else []
        say(f"  farm export {shell_command([str(run.location), *choice])} -o configs.py   # or configs.h")


def _print_model(gain: ModelGain) -> None:
    first, *rest = model_lines(gain)
    say(wrapped(first), bold=True)
    say("".join(f"{wrapped(line)}\n" for line in rest))


def _print_interpreted(outcomes: Sequence[Outcome]) -> None:
    if right := sum(outcome.interpreted for outcome in outcomes):
        say(
            f"Right under Triton's interpreter: {counted(right, 'candidate')}. Its times rank nothing; tune on a GPU."
        )


def _print_kind(totals: TuningTotals, *, is_cut_short: bool, is_a_pass: bool) -> None:
    outcomes = totals.outcomes
    say(f"{totals.kind} ({outcomes[0].target}, {counted(outcomes[0].threads, 'thread')})", bold=True)
    if cases := tuned_cases(outcome for outcome in outcomes if outcome.verdict not in (UNTRIED, BETWEEN)):
        names = labels(vars(case.outcome) for case in cases)
        rows = [(case.result, *_cells(case), names[case.outcome.key]) for case in cases]
        print_table(("result", *_NUMBERS, "case"), rows, right=_NUMBERS, notes=list(map(_choice, cases)))
    if untried := totals.verdicts[UNTRIED]:
        cause = "for want of candidates or of budget" if is_cut_short else "as it has no other candidate"
        say(
            f"Only the default ran for {counted(untried, 'case')}, {cause}: {duration(totals.untried_us)} per pass"
        )
        if not (totals.trials or is_cut_short):
            say(wrapped(f"There was nothing to tune. {HOW_TO_ADD_CANDIDATES}"), fg="yellow")
    if between := [outcome for outcome in outcomes if outcome.verdict == BETWEEN]:
        served = sum(outcome.winner != outcome.default for outcome in between)
        advice = "; --each-size searches them all" if served < len(between) else ""
        say(f"Left to ranges: {counted(len(between), 'size')}, of which a winner serves {served:,}{advice}")
    if not is_a_pass:  # A server runs one token count at a time, so their sum means nothing.
        say()
        return
    _print_best_configs(outcomes)
    before = totals.default_us
    if totals.interval:
        change = f"{duration(before)} -> {duration(totals.tuned_us)}"
        low, high = map(speed_up, totals.interval)
        text = f"Per pass, as estimated: {change}, {speed_up(before / totals.tuned_us)} ({low} to {high})"
    else:
        text = f"Per pass, as estimated: {duration(before)}, nothing saved"
    say(f"\n{text}\n" if before else "", bold=True)


def _print_best_configs(outcomes: Sequence[Outcome]) -> None:
    """Prints a table for each of the user's implementations, with one row for each size."""
    for title, found in best_configs_by_implementation(outcomes).items():
        names = labels(vars(outcome) for outcome, _ in found)
        say(f"\nBest config of {title}", bold=True)
        rows = []
        for outcome, best in found:
            time_us = TunedCase.of(outcome).time_of(best)
            ratio = speed_up(outcome.default_us / time_us) if outcome.default_us and time_us else ""
            rows.append((duration(time_us), ratio, best.config_words, names[outcome.key]))
        print_table(("time", "speed-up", "config", "case"), rows, right=("time", "speed-up"))


def _cells(case: TunedCase) -> tuple[object, ...]:
    outcome, confirmation = case.outcome, case.outcome.confirmation
    return (
        speed_up(case.speed_up),
        "-".join(map(three_digits, (confirmation.low, confirmation.high))) if confirmation else "",
        duration(outcome.default_us),
        duration(case.other_us),
        outcome.count,
        duration(outcome.saved_us) if outcome.is_win else "",
    )


def _choice(case: TunedCase) -> str:
    """Returns the note below a case's line, which names the winner or the best other candidate."""
    outcome = case.outcome
    if outcome.winner != outcome.default:
        sizes = ", ".join(f"{size_range.low}-{size_range.high}" for size_range in outcome.ranges)
        ranges = f"; also at {sizes}" if sizes else ""
        return f"winner of {outcome.trials.total:,}: {outcome.winner or 'none'}{ranges}"
    return f"the default, {outcome.default}, stays; best other: {case.other}" if case.other else ""


def _print_trials(run: StoredRun, outcomes: Sequence[Outcome]) -> None:
    ends = {
        "passed": "ok",
        "failed": "failed",
        "declined as unsuited": "unsupported",
        "duplicate": "duplicates",
    }
    counts = {word: sum(getattr(outcome.trials, name) for outcome in outcomes) for word, name in ends.items()}
    if not any(counts.values()):
        return
    parts = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
    say(f"{counted(sum(counts.values()), 'candidate')}: {parts}")
    if counts["failed"]:
        say(f"  farm show {shell_command([str(run.location)])} --status failed")


def _print_set_aside(outcomes: Sequence[Outcome], *, may_allow: bool) -> None:
    cases = Counter(f"{outcome.op} {candidate}" for outcome in outcomes for candidate in outcome.set_aside)
    for name, number in cases.most_common(_MOST_FAILURES):
        say(f"Set aside on {counted(number, 'case')}, as it was wrong on another: {name}", fg="yellow")
    if cases and may_allow:
        say("  --resume --allow-partly-wrong lets such a candidate win where it was right")


def _print_counts(run: StoredRun, outcomes: Sequence[Outcome]) -> None:
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    parts = [f"{verdicts[verdict]:,} {words}" for verdict, words in _VERDICTS.items() if verdicts[verdict]]
    if unreached := run.manifest.cases - len({outcome.key for outcome in outcomes}):
        parts.append(f"{unreached:,} not reached")
    if run.rejected_lines:
        parts.append(f"{counted(run.rejected_lines, 'line')} rejected")
    all_well = not run.rejected_lines and not any(outcome.failed for outcome in outcomes)
    text = f"{counted(len(outcomes) + unreached, 'case')}: {', '.join(parts)}"
    say(wrapped(text), bold=True, fg="green" if all_well else "red")
    resume = f"--resume --name {shlex.quote(run.location.name)} goes on"
    if (state := run.state) != "finished":
        say(f"The run is {state}" + (f"; {resume}" if state == "interrupted" else ""))
    elif unreached or run.manifest.cut_short:
        say(f"The budget ended before the search did; {resume}")
    print_location(run)
