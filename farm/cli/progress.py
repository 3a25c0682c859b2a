"""A progress bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from farm.progress import Progress, ProgressCallback
from farm.wording import clock, counted

_LINE_SECONDS = 5.0


def describe(progress: Progress) -> str:
    text = f"{progress.done:,}/{progress.total:,} done, {progress.failed:,} failed"
    if progress.done == progress.total and progress.total:
        return text
    if not progress.slots:
        return f"{text}, waiting for a worker"
    left = "" if progress.seconds_left is None else f", {clock(progress.seconds_left)} left"
    return f"{text}, {counted(progress.slots, 'slot')}{left}"


@contextmanager
def progress_display() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield _PlainLines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    columns = TimeElapsedColumn(), BarColumn(), TextColumn("{task.description}")
    # Drawing takes time from the slots on this machine, so it is done seldom.
    with Bar(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda now: bar.update(
            task, completed=now.done, total=now.total or None, description=describe(now)
        )


class _PlainLines:
    """Prints the first result, the last, and one line every few seconds between."""

    def __init__(self) -> None:
        self._printed: Progress | None = None
        self._due = time.monotonic() + _LINE_SECONDS

    def __call__(self, progress: Progress) -> None:
        before = self._printed.done if self._printed else 0
        milestone = progress.done != before and (before == 0 or progress.done == progress.total)
        if milestone or time.monotonic() >= self._due:
            print(describe(progress), file=sys.stderr, flush=True)
            self._printed = progress
            self._due = time.monotonic() + _LINE_SECONDS * (1 if progress.done != before else 6)
