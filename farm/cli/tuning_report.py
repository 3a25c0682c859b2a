"""What a tuning run comes to: the gain per case, and the time saved per pass."""

import shlex
from collections import Counter
from collections.abc import Sequence

from farm.cli.summary import print_failures
from farm.cli.terminal import print_table, say
from farm.status import FAILURES, UNSUPPORTED
from farm.store.reading import StoredRun
from farm.tune.outcomes import NO_DEFAULT, TIE, UNCONFIRMED, UNTRIED, WIN, Outcome, outcomes
from farm.wording import counted, duration, short_command, three_digits

_NUMBERS = ("gain", "interval", "default", "tuned", "count", "saved", "trials")
_VERDICTS = {
    WIN: "faster",
    TIE: "tied with the default",
    UNTRIED: "not searched",
    UNCONFIRMED: "not yet confirmed",
    NO_DEFAULT: "without a working default",
}
_MOST_FAILURES = 50


def print_tuning_report(run: StoredRun, *, err: bool = False) -> None:
    found = outcomes(run)
    for kind in dict.fromkeys(each.kind for each in found):
        _print_kind(kind, [each for each in found if each.kind == kind], err)
    faults = [dict(each.fault) for each in found if each.fault]
    print_failures(run, [row for row in faults if row["status"] in FAILURES][:_MOST_FAILURES], err=err)
    for cause, times in Counter(_cause(row) for row in faults if row["status"] == UNSUPPORTED).items():
        say(f"unsupported, {counted(times, 'default')}: {cause}", err=err)
    _print_trials(run, found, err)
    _print_counts(run, found, err)


def _print_kind(kind: str, found: Sequence[Outcome], err: bool) -> None:
    say(f"{kind} ({found[0].target}, {counted(found[0].threads, 'thread')})", err=err, bold=True)
    searched = [each for each in found if each.verdict != UNTRIED]
    ordered = sorted(searched, key=lambda each: (-each.saved_us, -each.count * (each.default_us or 0.0)))
    if ordered:
        print_table((*_NUMBERS, "winner", "command"), map(_cells, ordered), right=_NUMBERS, err=err)
    if others := [each.count * (each.default_us or 0.0) for each in found if each.verdict == UNTRIED]:
        say(
            f"No candidate was tried for {counted(len(others), 'case')}: {duration(sum(others))} per pass",
            err=err,
        )
    before = sum(each.count * (each.default_us or 0.0) for each in found)
    if saved := sum(each.saved_us for each in found):
        change = f"{duration(before)} -> {duration(before - saved)}"
        text = f"Per pass: {change}, {duration(saved)} saved ({_times(before / (before - saved))})"
    else:
        text = f"Per pass: {duration(before)}, nothing saved"
    say(f"\n{text}\n" if before else "", err=err, bold=True)


def _cells(outcome: Outcome) -> tuple[object, ...]:
    interval = outcome.gain_interval
    kept = outcome.winner == outcome.default
    return (
        _times(outcome.gain) if outcome.is_win else outcome.verdict.replace("_", " "),
        "-".join(map(three_digits, interval)) if interval else "",
        duration(outcome.default_us),
        duration(outcome.tuned_us),
        outcome.count,
        duration(outcome.saved_us) if outcome.is_win else "",
        outcome.trials.total,
        "default" if kept else outcome.winner or "none",
        short_command(outcome.command),
    )


def _times(ratio: float | None) -> str:
    return f"{three_digits(ratio)}x"


def _cause(row: dict[str, str]) -> str:
    return row["message"].partition("\n")[0]


def _print_trials(run: StoredRun, found: Sequence[Outcome], err: bool) -> None:
    ends = {"timed": "ok", "failed": "failed", "declined": "unsupported", "duplicate": "duplicates"}
    counts = {word: sum(getattr(each.trials, name) for each in found) for word, name in ends.items()}
    if not any(counts.values()):
        return
    parts = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
    say(f"{counted(sum(counts.values()), 'candidate')}: {parts}", err=err)
    if counts["failed"]:
        say(f"  farm show {shlex.quote(str(run.location))} --status failed", err=err)


def _print_counts(run: StoredRun, found: Sequence[Outcome], err: bool) -> None:
    verdicts = Counter(each.verdict for each in found)
    parts = [f"{verdicts[verdict]:,} {words}" for verdict, words in _VERDICTS.items() if verdicts[verdict]]
    if unreached := run.manifest["cases"] - len({each.key for each in found}):
        parts.append(f"{unreached:,} not reached")
    if run.rejected_lines:
        parts.append(f"{counted(run.rejected_lines, 'line')} rejected")
    all_well = not run.rejected_lines and not any(each.failed for each in found)
    text = f"{counted(len(found) + unreached, 'case')}: {', '.join(parts)}"
    say(text, err=err, bold=True, fg="green" if all_well else "red")
    resume = f"--resume --name {shlex.quote(run.location.name)} goes on"
    if (state := run.state) != "finished":
        say(f"The run is {state}" + f"; {resume}" * (state == "interrupted"), err=err)
    elif unreached or run.manifest.get("cut_short"):
        say(f"The budget ended before the search did; {resume}", err=err)
    for record in run.manifest.get("taken_out", ()):
        say(f"Taken out: {record['slot']}: {record['reason']}", err=err)
    say(f"Results: {run.location}", err=err)
