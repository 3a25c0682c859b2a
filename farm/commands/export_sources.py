"""This is the plan of an export, which merges tuning runs and earlier databases into one file or folder."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from farm.commands.export_entries import formats_by_extension, read_sources
from farm.commands.export_serving import write_serving_files
from farm.core.errors import FarmError
from farm.core.serving import SERVING_ENGINES
from farm.exporters import exporters
from farm.exporters._base import Export, Exporter, Sources
from farm.store.lease import wait_for_lease
from farm.store.location import Location, explained, open_location
from farm.store.own_files import check_replaceable, write_own_file
from farm.store.runs.reading import MANIFEST, RESULTS


def write_export(
    sources: Sequence[str],
    output: str,
    format_name: str | None,
    results: str,
    target: str | None,
    plugins: Sequence[str],
    *,
    replace: bool = False,
    implementation: str | None = None,
    max_configs: int | None = None,
) -> Export:
    """Writes the file or folder, and returns what it holds."""
    if format_name in SERVING_ENGINES:
        _check_rule_flags(format_name, implementation, max_configs)
        if target:
            raise FarmError(f"--target is not for {format_name}, whose files have the GPU in their names")
        return write_serving_files(sources, output, format_name, results, replace=replace)
    exporter, destination = _choose_exporter(output, format_name), open_location(output)
    _check_rule_flags(exporter.name, implementation, max_configs)
    if exporter.holds_rule:
        _refuse_to_lose_code(exporter, destination, replace=replace)
    # The output may be a source too, so it is held from before it is read until it is written.
    with explained("write", destination):
        lease = (
            wait_for_lease(destination, "export")
            if destination.is_folder()
            else wait_for_lease(destination.parent, destination.name)
        )
    with contextlib.closing(lease):
        gathered = read_sources(exporter, sources, output, results, target, plugins)
        gathered = dataclasses.replace(
            gathered, implementation=implementation, max_configs=max_configs, output_name=destination.name
        )
        exported = exporter.encode(gathered)
        if not exporter.holds_rule:
            _refuse_to_lose_data(exporter, gathered, exported, destination, replace=replace)
        lease.check()
        if exporter.file_kind and isinstance(exported.content, bytes):
            write_own_file(destination, exporter.file_kind, exported.content)
        else:
            _write_content(exported.content, destination)
    return exported


def _check_rule_flags(format_name: str, implementation: str | None, max_configs: int | None) -> None:
    formats = [name for name, exporter in exporters().items() if exporter.holds_rule]
    for flag, value in (("--implementation", implementation), ("--max-configs", max_configs)):
        if value is not None and format_name not in formats:
            raise FarmError(f"{flag} is for --format {' or '.join(formats)}, and not for {format_name}")
    if max_configs is not None and max_configs < 1:
        raise FarmError(f"--max-configs must be at least 1, not {max_configs}")


def _refuse_to_lose_code(exporter: Exporter, destination: Location, *, replace: bool) -> None:
    """Protects the user's code, which has the same extension as a rule. `replace` covers only an edited export."""
    kind = exporter.file_kind
    assert kind
    with explained("read", destination):
        is_export = not destination.is_folder() and re.match(kind.opening, destination.start())
    if not is_export:
        check_replaceable(destination, kind)
    elif not replace:
        check_replaceable(destination, kind, "choose another name, or pass --replace")


def _refuse_to_lose_data(
    exporter: Exporter, sources: Sources, exported: Export, destination: Location, *, replace: bool
) -> None:
    with explained("read", destination):
        if destination.name in (MANIFEST, RESULTS) and destination.exists():
            raise FarmError(f"{destination} is a run's own file; choose another name")
        is_merged = destination.is_local and exporter.recognises(Path(destination.path))
        if replace or is_merged or not destination.start().strip():
            return
        if exporter.file_kind:
            check_replaceable(destination, exporter.file_kind, "choose another name, or pass --replace")
        if loss := exporter.loses(destination, sources, exported):
            raise FarmError(f"{destination} is not replaced: {loss}. Choose another name, or pass --replace")


def _choose_exporter(output: str, stated: str | None) -> Exporter:
    known = exporters()
    names = [*known, *SERVING_ENGINES]
    if stated is None and not (stated := formats_by_extension().get(PurePath(output).suffix.lower())):
        raise FarmError(f"the name {output} does not tell the format; pass --format {'|'.join(names)}")
    if stated not in known:
        raise FarmError(f"--format must be one of {', '.join(names)}, not {stated!r}")
    return known[stated]


def _write_content(content: bytes | Mapping[str, bytes], destination: Location) -> None:
    """Writes each file whole or not at all, so that a database can be merged into itself."""
    for name, data in [("", content)] if isinstance(content, bytes) else content.items():
        file = destination / name if name else destination
        with explained("write", file):
            file.write(data)
