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
    """A Paired holds one run of `farm ab` and its verdicts."""

    run: Run
    comparison: Comparison
    """This compares the new side with the base."""

    @property
    def ok(self) -> bool:
        """This is true if the comparison passes, so that `farm ab` exits with 0."""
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
    from farm.analysis.gate.paired_gate import apply_paired_gate
    from farm.commands.ci_files import clear_output_folders, write_ci_files
    from farm.commands.two_sides.comparison import build_comparison, measure_sides, prepare_sides
    from farm.engine.pool_set import on_ray
    from farm.store.gate.records import write_verdicts

    resolved = resolve(config, settings, min_effect=PAIRED_MIN_EFFECT)
    copies, sides = clear_output_folders(output, resolved), prepare_sides(resolved)
    known_failures = sides.known_failures()
    with measure_sides("ab", files, sides, on_progress, on_ray) as (session, measured):
        table = apply_paired_gate(measured.judgement.table, known_failures)
        comparison = build_comparison(session.run, sides, measured, table)
        write_verdicts(session.run.location, table, comparison)
    write_ci_files(session.run, comparison, copies)
    return Paired(summarise_run(session.run), comparison)
