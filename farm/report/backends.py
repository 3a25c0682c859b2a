"""Chooses what the page shows of a run's backends and implementations side by side."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from farm.analysis.compared_case import ComparedCase
from farm.analysis.side_by_side import SideBySide, Standing

_COSTLIEST = 12
_MOST_POINTS = 1000


@dataclass(frozen=True)
class BackendsPanel:
    """A BackendsPanel holds what the page shows for one kind of device."""

    summary: SideBySide
    best: Standing
    """Of the kernels that are never wrong and beat the first by the minimum effect, this saves the most.

    If there is none, it is the first.
    """
    faster_but_wrong: list[Standing]
    best_us: float
    """This is the total of the first kernel's cases, if each ran with its fastest kernel."""
    cases_led: Counter[str | None]
    """By kernel, this counts the cases in which it leads every other by the minimum effect."""
    listed: list[ComparedCase]
    """These cases are in the table. Those that a sweep shows are not."""
    unlisted: int
    pairs: dict[str, list[tuple[int, int, float]]]
    """By kernel, these are the chart's points: the first kernel's result for a case, its own, and the speed-up."""


def backends_panels(
    summaries: Sequence[SideBySide], min_effect: float, in_sweeps: Collection[tuple[str, str]]
) -> list[BackendsPanel]:
    """Returns a panel for each kind of device on which some kernel has a speed-up.

    `in_sweeps` holds the kind and the key of each case that the page has shown already.
    """
    return [
        _make_panel(summary, min_effect, in_sweeps)
        for summary in summaries
        if any(standing.compared for standing in summary.standings[1:])
    ]


def _make_panel(
    summary: SideBySide, min_effect: float, in_sweeps: Collection[tuple[str, str]]
) -> BackendsPanel:
    (base, *others), cases = summary.kernels, summary.cases
    faster = [standing for standing in summary.standings if (standing.speed_up or 0) > 1 + min_effect]
    right = [standing for standing in faster if not standing.wrong]
    best = max(right, key=lambda standing: standing.saved_us, default=summary.standings[0])
    leaders = {case.key: case.leader(min_effect) for case in cases}
    unshown = [case for case in cases if (summary.kind, case.key) not in in_sweeps]
    # A reader would act on the failures, and on the cases that go against the overall winner.
    upsets = [case for case in unshown if leaders[case.key] not in (None, best.kernel)]
    failed = [case for case in unshown if case.failures]
    listed = {case.key for group in (unshown, upsets, failed) for case in group[:_COSTLIEST]}
    return BackendsPanel(
        summary=summary,
        best=best,
        faster_but_wrong=[
            standing for standing in faster if standing.wrong and standing.saved_us > best.saved_us
        ],
        best_us=sum(
            case.count * min([base_us, *case.eligible_times.values()])
            for case in cases
            if (base_us := case.ranked_times.get(base))
        ),
        cases_led=Counter(leaders.values()),
        listed=[case for case in cases if case.key in listed],
        unlisted=len(unshown) - len(listed),
        pairs={
            kernel: [
                (case.entries[base].result, case.entries[kernel].result, float(f"{ratio:.5g}"))
                for case in cases[:_MOST_POINTS]
                if base in case.ranked_times and (ratio := case.speed_up(kernel, base))
            ]
            for kernel in others
        },
    )
