"""`farm doctor`"""

import logging
from collections import Counter
from dataclasses import asdict
from typing import Any

import typer

from farm.cli.options import PLACEMENT, Format, FormatOption, with_settings
from farm.cli.terminal import print_records, print_table, say

_SLOT_COLUMNS = ("host", "device", "target", "driver", "torch", "python")


@with_settings(*PLACEMENT, "plugin")
def doctor(form: FormatOption = Format.TABLE, *, config: str | None, flags: dict[str, Any]) -> None:
    """Show nodes, devices, versions and backends, and what to fix."""
    from farm.config import resolve
    from farm.doctor import diagnose
    from farm.worker.backends import backend_names

    logging.getLogger("farm").setLevel(logging.ERROR)  # the same findings are listed below
    diagnosis = diagnose(resolve(config, flags))
    if form is not Format.TABLE:
        record = asdict(diagnosis) | {"backends": backend_names()}
        print_records(list(record), [record], form)
    else:
        say(", ".join(f"{name} {version}" for name, version in diagnosis.versions.items()))
        say(f"backends: {', '.join(backend_names())}\n")
        if diagnosis.nodes:
            say("Ray: " + ("embedded, on loopback" if diagnosis.embedded else "joined a cluster"))
            rows = [
                (node["host"], node["cpus"], node["gpus"], node["kind"] or "-") for node in diagnosis.nodes
            ]
            print_table(("node", "CPUs", "GPUs", "kind"), rows)
            say()
        if alike := Counter(tuple(slot[name] or "-" for name in _SLOT_COLUMNS) for slot in diagnosis.slots):
            print_table(("slots", *_SLOT_COLUMNS), [(count, *slot) for slot, count in alike.items()])
            say()
        for problem in diagnosis.problems:
            say(f"To fix: {problem}", fg="red")
        if not diagnosis.problems:
            say("All is well.", fg="green")
    raise typer.Exit(0 if not diagnosis.problems else 1 if diagnosis.slots else 2)
