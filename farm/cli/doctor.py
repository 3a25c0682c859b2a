"""This module declares `farm doctor`."""

import logging
from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

import typer

from farm.cli.options import Format, FormatOption, settings_from, with_settings
from farm.cli.terminal import print_records, print_table, say
from farm.core.environment import Environment
from farm.core.errors import log
from farm.core.settings import PLACEMENT, Settings

_SLOT_COLUMNS = ("host", "device", "target", "driver", "torch", "python")
_GPU_COLUMNS = {
    "power_limit_w": "power limit (W)",
    "compute_mode": "compute mode",
    "numa_node": "NUMA node",
    "other_processes": "other processes",
}
_SelfTestOption = Annotated[
    bool, typer.Option("--self-test", help="Test farm's checks and timers on every device.")
]


@with_settings(*PLACEMENT, "plugin")
def doctor(form: FormatOption = Format.TABLE, self_test: _SelfTestOption = False, **flags: Any) -> None:
    """Show nodes, devices, versions and backends, and what to fix."""
    from farm.commands.doctor import diagnose
    from farm.kernels.backends import backend_named, backend_names

    log.setLevel(logging.ERROR)  # The warnings would repeat the findings that are listed below.
    if self_test:
        raise typer.Exit(0 if _report_self_test(settings_from(flags), form) else 1)
    diagnosis = diagnose(settings_from(flags))
    if form is not Format.TABLE:
        record = asdict(diagnosis) | {"backends": backend_names()}
        print_records(list(record), [record], form)
    else:
        say(", ".join(f"{name} {version}" for name, version in diagnosis.versions.items()))
        backends = (
            name if backend_named(name).version() else f"{name} (not installed)" for name in backend_names()
        )
        say(f"backends: {', '.join(backends)}\n")
        if diagnosis.nodes:
            say("Ray: " + ("embedded, on loopback" if diagnosis.embedded else "joined a cluster"))
            rows = [
                (node["host"], node["cpus"], node["gpus"], node["kind"] or "-") for node in diagnosis.nodes
            ]
            print_table(("node", "CPUs", "GPUs", "kind"), rows)
            say()
        if alike := Counter(
            tuple(getattr(slot, name) or "-" for name in _SLOT_COLUMNS) for slot in diagnosis.slots
        ):
            print_table(("slots", *_SLOT_COLUMNS), [(count, *slot) for slot, count in alike.items()])
            say()
        _print_gpus([slot for slot in diagnosis.slots if slot.device_id])
        for problem in diagnosis.problems:
            say(f"To fix: {problem}", fg="red")
        if not diagnosis.problems:
            say("All is well.", fg="green")
    if diagnosis.problems:
        raise typer.Exit(1 if diagnosis.slots else 2)


def _print_gpus(gpus: list[Environment]) -> None:
    if not gpus:
        return
    rows = [
        [gpu.host, gpu.device_id, *(_format_fact(getattr(gpu, name)) for name in _GPU_COLUMNS)]
        for gpu in gpus
    ]
    print_table(("host", "GPU", *_GPU_COLUMNS.values()), rows)
    say()


def _format_fact(value: float | str | None) -> str:
    return "-" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _report_self_test(settings: Settings, form: Format) -> bool:
    """Runs the self-test, prints what it found, and says whether it passed."""
    from farm.cli.self_test_report import print_self_test
    from farm.commands.self_test import run_self_test

    self_test = run_self_test(settings)
    if form is Format.TABLE:
        print_self_test(self_test)
    else:
        checks = [asdict(result) for result in self_test.results]
        record = asdict(self_test.diagnosis) | {"checks": checks, "passed": self_test.passed}
        print_records(list(record), [record], form)
    return self_test.passed
