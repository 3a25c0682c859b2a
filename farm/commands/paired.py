"""`farm.ab` and `farm.bisect`"""

from dataclasses import dataclass
from typing import Any

from farm.commands.common import Files, Path, Run, outcome
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.progress import ProgressCallback
from farm.core.settings import PAIRED_MIN_EFFECT
from farm.core.verdicts import Comparison, Culprit


@dataclass(frozen=True)
class Paired:
    run: Run
    comparison: Comparison
    """The new side against the base."""

    @property
    def ok(self) -> bool:
        return self.comparison.ok


@dataclass(frozen=True)
class Bisection:
    run: Run
    cases: list[Culprit]


@type_checked
def ab(
    files: Files = (),
    *,
    output: Path | None = None,
    config: Path | None = None,
    on_progress: ProgressCallback | None = None,
    **settings: Any,
) -> Paired:
    """Measures every case on two sides. Settings are named as the flags of `farm ab`.

    `base` and `new` are lists of `KEY=VALUE`, or dicts. junit.xml, summary.md and report.html go into the run's
    folder, and into the folder `output` too.
    """
    from farm.commands.outputs import cleared_folders, write_outputs
    from farm.commands.pairing.ab import comparison_of, measured_sides, sides_of
    from farm.engine.pool_set import on_ray
    from farm.store.gate.records import write_verdicts

    resolved = resolve(config, settings, min_effect=PAIRED_MIN_EFFECT)
    copies, sides = cleared_folders(output), sides_of(resolved)
    with measured_sides("ab", files, sides, on_progress, on_ray) as (session, measured):
        comparison = comparison_of(session.run, sides, measured, measured.judgement.table)
        write_verdicts(session.run.location, measured.judgement.table, comparison)
    write_outputs(session.run, comparison, copies)
    return Paired(outcome(session.run), comparison)


@type_checked
def bisect(
    files: Files = (),
    *,
    good: str,
    bad: str,
    config: Path | None = None,
    on_progress: ProgressCallback | None = None,
    **settings: Any,
) -> Bisection:
    """Finds the commit that made each case slower or wrong. Settings are named as the flags of `farm bisect`."""
    from farm.commands.pairing.bisect import run_bisection
    from farm.engine.pool_set import on_ray

    resolved = resolve(config, settings, min_effect=PAIRED_MIN_EFFECT)
    run, culprits = run_bisection(files, good, bad, resolved, on_progress, on_ray)
    return Bisection(outcome(run), culprits)
