"""`farm.bisect` finds the commit that made a case slower or wrong."""

from dataclasses import dataclass, field
from typing import Any

from farm.commands.common import Files, Path, Run, summarise_run
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.progress import ProgressCallback
from farm.core.settings import PAIRED_MIN_EFFECT
from farm.core.verdicts import Culprit


@dataclass(frozen=True)
class Bisection:
    """A Bisection holds one run of `farm bisect`, and what it found for each case."""

    run: Run
    cases: list[Culprit]
    objections: list[str] = field(default_factory=list)
    """Each sentence says why the two ends could not be compared."""

    @property
    def ok(self) -> bool:
        """This is true if the ends were compared and no line was rejected, whichever commits were found."""
        return not (self.objections or self.run.rejected)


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
    """Finds the commit that made each case slower or wrong. Settings are named as in `farm bisect`."""
    from farm.commands.two_sides.commits import run_bisection
    from farm.engine.pool_set import on_ray

    resolved = resolve(config, settings, min_effect=PAIRED_MIN_EFFECT)
    run, culprits, objections = run_bisection(files, good, bad, resolved, on_progress, on_ray)
    return Bisection(summarise_run(run), culprits, objections)
