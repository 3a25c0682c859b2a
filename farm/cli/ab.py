"""This module declares `farm ab`."""

from typing import Any

import typer

import farm
from farm.cli.compare import AllOption, OutputOption, print_comparison, print_next_steps
from farm.cli.options import FilesArgument, Format, FormatOption, with_settings
from farm.cli.terminal import progress_display, summary_stream
from farm.core.settings import PAIRING, RUNNING

_RUNNING = [name for name in RUNNING if name not in ("repeats", "precision")]


@with_settings(*PAIRING, "min_effect", "max_undecided", "known_failures", *_RUNNING)
def ab(
    files: FilesArgument,
    form: FormatOption = Format.TABLE,
    everything: AllOption = False,
    output: OutputOption = None,
    **flags: Any,
) -> None:
    """Say whether a change is slower or faster, by measuring both sides in turns. --min-effect is 0.02 here."""
    with progress_display() as on_progress:
        paired = farm.ab(files, output=output, on_progress=on_progress, **flags)
    print_comparison(paired.comparison, form, everything=everything)
    with summary_stream(form):
        print_next_steps(paired.run, paired.comparison)
    raise typer.Exit(0 if paired.ok else 1)
