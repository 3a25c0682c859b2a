"""What a comparison gives."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import geometric_mean

from farm.core.masking import masked
from registry.implementation_record import REFERENCE

REGRESSED = "regressed"
BROKEN = "broken"
MISSING = "missing"
INCOMPARABLE = "incomparable"
IMPROVED = "improved"
FIXED = "fixed"
ADDED = "added"
UNDECIDED = "undecided"
SAME = "same"

AGAINST = (REGRESSED, BROKEN, MISSING, INCOMPARABLE)
VERDICTS = (*AGAINST, IMPROVED, FIXED, ADDED, UNDECIDED, SAME)

MAX_UNDECIDED = 0.5
"""Unless --max-undecided is given, a comparison fails if more than this share of its timed cases is undecided."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseVerdict:
    """A CaseVerdict compares the two sides for one case on one backend.

    The fields that describe the case come from the new side, unless the case is missing there.
    """

    key: str
    backend: str
    verdict: str
    ratio: float | None
    """The new time over the old."""
    low: float | None
    high: float | None
    """`low` and `high` are the ratio's 95% interval. They are None if there were too few processes."""
    base_us: float | None
    new_us: float | None
    base_processes: int
    new_processes: int
    fails_gate: bool
    """This is true if the case counts against the run. A known or accepted failure does not."""
    status: str | None
    """This is the status on the new side."""
    note: str
    """This gives the reason in a few words. For a failure, it is the first line of the message."""
    since: str | None
    """In a nightly run, this names the night on which the case began to fail the gate."""
    op: str
    direction: str
    dtype: str
    count: int
    target: str
    kind: str
    implementation: str | None
    config: str
    file: str
    line: int
    command: str
    timer: str | None = None
    """This is the timer of `new_us`."""
    kernels_removed: tuple[str, ...] | None = None
    kernels_added: tuple[str, ...] | None = None
    """These lists name every launch that only one side makes. Both are None if a side's kernels are unknown."""

    @property
    def kernels_changed(self) -> bool:
        """This is true if the two sides are known to launch different kernels."""
        return bool(self.kernels_removed or self.kernels_added)


def share_undecided(cases: list[CaseVerdict]) -> float:
    """Returns the share of undecided cases among the cases that both sides timed.

    A problem's reference does not count beside the problem's own implementations.
    """
    solved = {case.key for case in cases if case.implementation not in (None, REFERENCE)}
    judged = [case for case in cases if case.implementation != REFERENCE or case.key not in solved]
    timed = sum(case.verdict in (REGRESSED, IMPROVED, UNDECIDED) or bool(case.ratio) for case in judged)
    return sum(case.verdict == UNDECIDED for case in judged) / max(timed, 1)


def undecided_limit(stated: float | None) -> float:
    """Returns the largest share of undecided cases that passes, given the value of --max-undecided."""
    return MAX_UNDECIDED if stated is None else stated


@dataclass(frozen=True)
class Change:
    """A Change is a part of the environment or a setting that differs between the two sides."""

    name: str
    base: str
    new: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A Comparison holds the verdict on every case of two sides, and the totals over those cases."""

    base: str
    new: str
    """The two sides' names."""
    min_effect: float
    cases: list[CaseVerdict]
    """The cases are in the order of `VERDICTS`. Within one verdict, the largest change comes first."""
    changes: list[Change]
    notes: list[str]
    """A reader should know these facts before trusting the verdicts."""
    settle: list[str]
    """The commands that would settle the undecided cases."""
    max_undecided: float | None = None
    geomean_interval: tuple[float, float] | None = None
    total_interval: tuple[float, float] | None = None
    """The 95% intervals of `geomean` and `total_ratio`. Only paired measurements have them."""
    bisect: str | None = None
    """The command that finds the commit, if the sides are revisions and a case fails."""
    objections: list[str] = field(default_factory=list)
    """Each sentence gives a reason to fail that lies in no single case, such as that nothing was compared."""
    rejected_lines: int = 0
    """This many lines of the new side's input did not parse."""

    def __post_init__(self) -> None:
        for name in ("base", "new", "changes", "notes", "objections"):
            object.__setattr__(self, name, masked(getattr(self, name)))

    @property
    def ok(self) -> bool:
        """Says whether the gate passes. The exit status and every output take their outcome from here."""
        return not (self.has_failures or self.is_inconclusive)

    @property
    def has_failures(self) -> bool:
        """Says whether a case fails the gate, or a line was rejected."""
        return bool(self.rejected_lines) or any(case.fails_gate for case in self.cases)

    @property
    def undecided_share(self) -> float:
        """Returns the share of undecided cases among the cases that both sides timed."""
        return share_undecided(self.cases)

    @property
    def is_too_undecided(self) -> bool:
        """Says whether the share of undecided cases is above --max-undecided."""
        return self.undecided_share > undecided_limit(self.max_undecided)

    @property
    def is_inconclusive(self) -> bool:
        """Says whether there is too little evidence to pass."""
        return self.is_too_undecided or bool(self.objections)

    @property
    def counts(self) -> dict[str, int]:
        """Returns the number of cases for each verdict that occurs."""
        counts = Counter(case.verdict for case in self.cases)
        return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}

    @property
    def geomean(self) -> float | None:
        """Returns the geometric mean of the cases' ratios."""
        ratios = [case.ratio for case in self.cases if case.ratio]
        return geometric_mean(ratios) if ratios else None

    @property
    def totals_us(self) -> tuple[float, float]:
        """Returns the sum of count x time on each side, over the cases that both sides timed."""
        timed = [
            (case.count, case.base_us, case.new_us) for case in self.cases if case.base_us and case.new_us
        ]
        return sum(n * base for n, base, _ in timed), sum(n * new for n, _, new in timed)

    @property
    def total_ratio(self) -> float | None:
        """Returns the new side's total time divided by the base side's."""
        base, new = self.totals_us
        return new / base if base else None


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """A Culprit holds what bisecting found for one case."""

    key: str
    command: str
    verdict: str
    """This is the verdict on the bad end, compared with the good end."""
    ratio: float | None
    """The bad end's time over the good end's."""
    commit: str | None = None
    """The first bad commit, confirmed against its parent."""
    subject: str | None = None
    step: float | None = None
    """That commit's time over its parent's, or the ratio across the range."""
    last_good: str | None = None
    first_bad: str | None = None
    """`last_good` and `first_bad` bound the range. If `commit` is None, nothing more is known."""
    note: str = ""
    implementation: str | None = None
    """This is the implementation that the bad end ran."""
