"""Turns the outcomes of a tuning run into the entries of a tuning database."""

import json
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from farm.core.manifest import Manifest
from farm.core.rows import Row
from farm.core.settings import ARITHMETIC, SETTINGS, Settings
from farm.core.status import OK
from farm.core.trials import DROPPED, TIE
from farm.store.database.entry import VERDICTS, Entry
from farm.store.database.implementation_results import TunedTable
from farm.store.database.versions import PLUGIN, versions_in
from farm.tuning.best_configs import files_by_implementation, rounded
from farm.tuning.case_outcome import Outcome
from registry import RegistryError
from registry.implementations import implementations


def entry_of(outcome: Outcome, manifest: Manifest) -> Entry | None:
    """Returns the entry for an outcome, or None if its case has no confirmed result.

    If a model dropped the winner, the entry keeps the default.
    """
    verdict = TIE if outcome.verdict == DROPPED else outcome.verdict
    if not outcome.winner or verdict not in VERDICTS or outcome.tuned_us is None:
        return None
    low, high = outcome.gain_interval or (None, None)
    figures = {"gain_low": low, "gain_high": high} | {
        name: getattr(outcome, name)
        for name in ("default_us", "tuned_us", "gain", "default_launch_us", "launch_us")
    }
    versions = versions_in(manifest.environments[outcome.environment], outcome.winner.backend)
    # A tie is a finding about all the candidates, so it is as old as their plugins.
    involved = outcome.implementations if verdict == TIE else [outcome.winner.implementation]
    if not all(_is_built_in(outcome.op, name) for name in involved):
        versions |= _plugin_versions(manifest)
    names = ("key", "command", "op", "direction", "dtype", "count", "target", "device", "threads")
    record: dict[str, Any] = {name: getattr(outcome, name) for name in names} | {"verdict": verdict}
    record |= {name: value and rounded(value) for name, value in figures.items()}
    for prefix, candidate in (("", outcome.winner), ("default_", outcome.default)):
        columns = candidate.columns() | {"config": candidate.config}
        record |= {prefix + name: value for name, value in columns.items()}
    if outcome.winner == outcome.default:
        record["config"] |= outcome.autotuned
    return Entry(
        **record,
        timer=outcome.timer or "",
        versions=versions,
        settings=stated_arithmetic(manifest.settings),
        solution=json.loads(outcome.solution or "null"),
        checked_calls=outcome.checked_calls,
        ranges=outcome.ranges or None,
        files=outcome.files or None,
        best_configs=outcome.best_configs or None,
        measured=manifest.created,
    )


def tables_of(rows: Sequence[Row], manifest: Manifest) -> Iterator[TunedTable]:
    """Yields the run's tables of configs, each with where and with which code it was measured."""
    for kind, tables in manifest.config_tables.items():
        for table in tables:
            own = [
                row for row in rows if (row["kind"], row["op"]) == (kind, table.op) and row["status"] == OK
            ]
            environment = manifest.environments[own[-1]["environment"]]
            yield TunedTable(
                table=table,
                **environment.place._asdict(),
                versions=dict(
                    sorted((versions_in(environment, table.backend) | _plugin_versions(manifest)).items())
                ),
                measured=manifest.created,
                settings=stated_arithmetic(manifest.settings),
                files=files_by_implementation(own).get(table.implementation) or None,
            )


def _plugin_versions(manifest: Manifest) -> dict[str, str]:
    return {PLUGIN + PurePath(plugin.origin).name: plugin.digest for plugin in manifest.plugins}


def stated_arithmetic(settings: Settings) -> dict[str, Any] | None:
    """Returns the settings in `ARITHMETIC` that differ from their defaults, or None if none does."""
    stated = {name: getattr(settings, name) for name in ARITHMETIC}
    return {name: value for name, value in stated.items() if value != SETTINGS[name].default} or None


def _is_built_in(op: str, name: str) -> bool:
    try:
        return any(
            implementation.is_built_in
            for implementation in implementations(op)
            if implementation.name == name
        )
    except RegistryError:  # The op itself comes from a plugin.
        return False
