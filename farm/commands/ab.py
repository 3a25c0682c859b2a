"""`farm.ab` compares two sides, such as two revisions or two plugins."""

from dataclasses import dataclass
from typing import Any

from farm.commands.common import Files, Path, Run, summarise_run
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.progress import ProgressCallback
from farm.core.settings import PAIRED_MIN_EFFECT
from farm.core.verdicts import Comparison


@dataclass(frozen=True)
class Paired:
    run: Run
    comparison: Comparison
    """The new side against the base."""

    @property
    def ok(self) -> bool:
        return self.comparison.ok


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
    from farm.commands.ci_files import cleared_folders, write_outputs
    from farm.commands.two_sides.comparison import comparison_of, measured_sides, sides_of
    from farm.engine.pool_set import on_ray
    from farm.store.gate.records import write_verdicts

    resolved = resolve(config, settings, min_effect=PAIRED_MIN_EFFECT)
    copies, sides = cleared_folders(output), sides_of(resolved)
    with measured_sides("ab", files, sides, on_progress, on_ray) as (session, measured):
        comparison = comparison_of(session.run, sides, measured, measured.judgement.table)
        write_verdicts(session.run.location, measured.judgement.table, comparison)
    write_outputs(session.run, comparison, copies)
    return Paired(summarise_run(session.run), comparison)
