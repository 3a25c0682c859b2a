"""Puts verdicts into words, for the terminal, Markdown and JUnit alike."""

from farm.analysis.case_identity import KERNEL, variant_columns
from farm.analysis.kernel_names import list_kernels
from farm.core.formatting import counted, duration
from farm.core.masking import shell_command
from farm.core.verdicts import CaseVerdict, Comparison

_NARROW = 0.05


def ratio(value: float | None) -> str:
    """Formats a ratio, as in `1.25x`."""
    return "-" if value is None else f"{value:.2f}x"


def case_ratio(case: CaseVerdict) -> str:
    """Formats a case's ratio, with one more digit if its interval is narrow."""
    return "-" if case.ratio is None else f"{case.ratio:.{_digits(case)}f}x"


def _digits(case: CaseVerdict) -> int:
    return 3 if case.low and case.high and case.high - case.low < _NARROW else 2


def doubt(comparison: Comparison) -> str | None:
    """Returns a warning if the comparison is inconclusive. Callers show it before anything else."""
    if not comparison.is_inconclusive:
        return None
    limit = (
        f" That is over --max-undecided {comparison.max_undecided:g}." if comparison.is_too_undecided else ""
    )
    share = comparison.undecided_share
    return f"Inconclusive: {share:.0%} of the timed cases are undecided, and may have regressed.{limit}"


def interval(case: CaseVerdict) -> str:
    """Formats the interval of a case's ratio."""
    if case.low is None or case.high is None:
        return "-"
    return f"{case.low:.{_digits(case)}f} to {case.high:.{_digits(case)}f}" if case.high < 1000 else "wide"


def remark(case: CaseVerdict, comparison: Comparison) -> str:
    """Returns all that is known of a verdict's cause."""
    return "; ".join(filter(None, [dated_note(case, comparison), kernel_change(case)]))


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
