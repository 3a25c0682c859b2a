"""Puts verdicts into words, for the terminal, Markdown and JUnit alike."""

from collections import Counter
from collections.abc import Iterable

from farm.analysis.case_identity import KERNEL, variant_columns
from farm.analysis.kernel_names import list_kernels
from farm.analysis.what_ran import ran_sentence
from farm.core.formatting import counted, duration
from farm.core.masking import shell_command
from farm.core.status import FAILURES
from farm.core.verdicts import AGAINST, UNDECIDED, CaseVerdict, Comparison, undecided_limit

_NARROW = 0.05
_MOST_NIGHTS = 3
WIDE = 1000
"""An interval that reaches this ratio says nothing, and is shown as `wide`."""


def ratio(value: float | None) -> str:
    """Formats a ratio, as in `1.25x`."""
    return "-" if value is None else f"{value:.2f}x"


def case_ratio(case: CaseVerdict) -> str:
    """Formats a case's ratio, with one more digit if its interval is narrow."""
    return "-" if case.ratio is None else f"{case.ratio:.{_digits(case)}f}x"


def _digits(case: CaseVerdict) -> int:
    return 3 if case.low and case.high and case.high - case.low < _NARROW else 2


def outcome(comparison: Comparison) -> str:
    """Returns `passed`, or the words for a comparison that exits with 1."""
    if comparison.ok:
        return "passed"
    return "failed" if comparison.has_failures else "failed as inconclusive"


def doubts(comparison: Comparison) -> list[str]:
    """Returns the reasons why the evidence is too little to pass. Callers show them before anything else."""
    reasons = list(comparison.objections)
    if comparison.is_too_undecided:
        limit = undecided_limit(comparison.max_undecided)
        reasons.append(
            f"{comparison.undecided_share:.0%} of the timed cases are undecided, and may have regressed. "
            f"That is over the limit of {limit:.0%}."
        )
    return [f"Inconclusive: {reason}" for reason in reasons]


def what_ran(comparison: Comparison) -> str:
    """Returns a sentence that names the new side's implementations."""
    return ran_sentence((case.backend, case.implementation, case.status) for case in comparison.cases)


def interval(case: CaseVerdict) -> str:
    """Formats the interval of a case's ratio."""
    if case.low is None or case.high is None:
        return "-"
    return f"{case.low:.{_digits(case)}f} to {case.high:.{_digits(case)}f}" if case.high < WIDE else "wide"


def remark(case: CaseVerdict, comparison: Comparison) -> str:
    """Returns all that is known of a verdict's cause."""
    return "; ".join(filter(None, [dated_note(case, comparison), kernel_change(case)]))


def explanation(case: CaseVerdict, comparison: Comparison) -> str:
    """Returns the case's note in full, for the outputs that have more room than a terminal.

    It adds why the case is undecided, that it began to fail tonight, or that its failure is a known one.
    """
    is_unmarked = is_excused(case) and not case.note.startswith("known")
    parts = [
        "known" if is_unmarked else "",
        "new tonight" if case.since == comparison.new else "",
        dated_note(case, comparison),
        _why_undecided(case, comparison.min_effect) if case.verdict == UNDECIDED and case.ratio else "",
    ]
    return "; ".join(filter(None, parts))


def is_excused(case: CaseVerdict) -> bool:
    """Says whether the case would fail the gate, if its failure were not known or accepted."""
    return not case.fails_gate and (case.verdict in AGAINST or case.status in FAILURES)


def undecided_cases(comparison: Comparison) -> list[CaseVerdict]:
    """Returns the undecided cases. The one that may have slowed most comes first."""
    undecided = (case for case in comparison.cases if case.verdict == UNDECIDED)
    return sorted(undecided, key=lambda case: -(case.ratio or 0))


def looks_slower(case: CaseVerdict, comparison: Comparison) -> bool:
    """Says whether the case's measured change would be a regression if it were proven."""
    return (case.ratio or 0) >= 1 + comparison.min_effect


def _why_undecided(case: CaseVerdict, min_effect: float) -> str:
    processes = f"{case.base_processes} + {case.new_processes} processes"
    if case.low is None or case.high is None:
        return f"{processes} are too few to tell a change from noise"
    if case.low <= 1 <= case.high:
        return f"with {processes}, the interval is too wide to show a change or to rule one out"
    direction = "slower" if case.low > 1 else "faster"
    return f"it looks {direction}, but {processes} do not prove a change of {100 * min_effect:g}% or more"


def onset(cases: Iterable[CaseVerdict], comparison: Comparison) -> str:
    """Returns a sentence that says since when these cases have failed. It is empty unless they are a night's."""
    nights = Counter(case.since for case in cases if case.since)
    tonight = nights.pop(comparison.new, 0)
    if not nights:
        return "New tonight." if tonight else ""
    if not tonight and len(nights) == 1:
        return f"Failing since {next(iter(nights))}."
    parts = [f"{tonight:,} new tonight"] if tonight else []
    parts += [f"{count:,} failing since {night}" for night, count in nights.most_common(_MOST_NIGHTS)]
    if others := sum(count for _, count in nights.most_common()[_MOST_NIGHTS:]):
        parts.append(f"{others:,} since other nights")
    return ", ".join(parts) + "."


def changed_kernels(case: CaseVerdict) -> tuple[str, str]:
    """Returns two texts, which list the kernels that were removed and those that were added."""
    removed, added = case.kernels_removed or (), case.kernels_added or ()
    return list_kernels(removed, beside=added), list_kernels(added, beside=removed)


def kernel_change(case: CaseVerdict) -> str:
    """Returns how the case's kernels changed, or an empty text if they did not."""
    if not case.kernels_changed:
        return ""
    lists = zip(("removed", "added"), changed_kernels(case), strict=True)
    return "kernels changed: " + "; ".join(f"{verb} {names}" for verb, names in lists if names)


def dated_note(case: CaseVerdict, comparison: Comparison) -> str:
    """Returns the case's note, with the night on which it began to fail the gate."""
    since = f"since {case.since}" if case.since not in (None, comparison.new) else ""
    return "; ".join(filter(None, [case.note, since]))


def tally(comparison: Comparison) -> str:
    """Returns the counts of the verdicts as text."""
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in comparison.counts.items())
    if comparison.rejected_lines:
        verdicts += f", {counted(comparison.rejected_lines, 'line')} rejected"
    if excused := sum(map(is_excused, comparison.cases)):
        verdicts += f"; {counted(excused, 'known failure')}"
    changed = sum(case.kernels_changed for case in comparison.cases)
    return f"{verdicts}; kernels changed in {counted(changed, 'case')}" if changed else verdicts


def overall(comparison: Comparison) -> str | None:
    """Returns the geometric mean and the ratio of the totals as text, or None if no case has a ratio."""
    if comparison.geomean is None:
        return None
    base, new = map(duration, comparison.totals_us)
    of_mean, of_total = (
        f" ({bounds[0]:.3f} to {bounds[1]:.3f})" if bounds else ""
        for bounds in (comparison.geomean_interval, comparison.total_interval)
    )
    return (
        f"Geometric mean {comparison.geomean:.3f}x{of_mean}; "
        f"total of count x time {comparison.total_ratio:.3f}x{of_total}, from {base} to {new}"
    )


def verdict_columns(comparison: Comparison) -> list[str]:
    """Returns the columns that a table needs to tell the verdicts of one case apart."""
    return variant_columns({name: getattr(case, name) for name in KERNEL} for case in comparison.cases)


def accept_command(night: object) -> str:
    """Returns the command that accepts the night at this location."""
    return shell_command(["farm", "accept", str(night)])
