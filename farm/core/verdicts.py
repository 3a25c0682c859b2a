"""What a comparison gives."""

from collections import Counter
from dataclasses import dataclass
from statistics import geometric_mean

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


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseVerdict:
    """One case on one backend. What describes the case is from the new side, unless it is missing there."""

    key: str
    backend: str
    verdict: str
    ratio: float | None
    """The new time over the old."""
    low: float | None
    high: float | None
    """The ratio's 95% interval; None with too few processes."""
    base_us: float | None
    new_us: float | None
    base_processes: int
    new_processes: int
    fails_gate: bool
    """Whether it counts against the run. A known or accepted failure does not."""
    status: str | None
    """On the new side."""
    note: str
    """Why, in a few words; for a failure, the first line of its message."""
    since: str | None
    """In a nightly run, the night on which it began to fail the gate."""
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
    """Each has a name for every launch that only one side makes. Both are None if a side's kernels are unknown."""

    @property
    def kernels_changed(self) -> bool:
        """This is true if the two sides are known to launch different kernels."""
        return bool(self.kernels_removed or self.kernels_added)


@dataclass(frozen=True)
class Change:
    """Something in the environment or the settings that differs between the two sides."""

    name: str
    base: str
    new: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    base: str
    new: str
    """The two sides' names."""
    min_effect: float
    cases: list[CaseVerdict]
    """In the order of `VERDICTS`, and the largest change first."""
    changes: list[Change]
    notes: list[str]
    """What a reader should know before trusting the verdicts."""
    settle: list[str]
    """The commands that would settle the undecided cases."""
    max_undecided: float | None = None
    geomean_interval: tuple[float, float] | None = None
    total_interval: tuple[float, float] | None = None
    """The 95% intervals of `geomean` and `total_ratio`. Only paired measurements have them."""
    bisect: str | None = None
    """The command that finds the commit, if the sides are revisions and a case fails."""

    @property
    def ok(self) -> bool:
        return not (self.is_too_undecided or any(case.fails_gate for case in self.cases))

    @property
    def undecided_share(self) -> float:
        """Of the cases that both sides timed."""
        timed = sum(
            case.verdict in (REGRESSED, IMPROVED, UNDECIDED) or bool(case.ratio) for case in self.cases
        )
        return self.counts.get(UNDECIDED, 0) / max(timed, 1)

    @property
    def is_too_undecided(self) -> bool:
        return self.max_undecided is not None and self.undecided_share > self.max_undecided

    @property
    def is_inconclusive(self) -> bool:
        """Too little was judged for a pass to mean much."""
        return self.is_too_undecided or self.undecided_share >= 0.5

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(case.verdict for case in self.cases)
        return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}

    @property
    def geomean(self) -> float | None:
        """Of the ratios."""
        ratios = [case.ratio for case in self.cases if case.ratio]
        return geometric_mean(ratios) if ratios else None

    @property
    def totals_us(self) -> tuple[float, float]:
        """The sum of count x time on each side, over the cases that both sides timed."""
        timed = [
            (case.count, case.base_us, case.new_us) for case in self.cases if case.base_us and case.new_us
        ]
        return sum(n * base for n, base, _ in timed), sum(n * new for n, _, new in timed)

    @property
    def total_ratio(self) -> float | None:
        base, new = self.totals_us
        return new / base if base else None


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """What bisecting found for one case."""

    key: str
    command: str
    verdict: str
    """Of the bad end against the good one."""
    ratio: float | None
    """The bad end's time over the good end's."""
    commit: str | None = None
    """The first bad commit, confirmed against its parent."""
    subject: str | None = None
    step: float | None = None
    """That commit's time over its parent's, or the ratio across the range."""
    last_good: str | None = None
    first_bad: str | None = None
    """The range, which is all that is known if there is no `commit`."""
    note: str = ""
