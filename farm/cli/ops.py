"""This module declares `farm ops`."""

from typing import Any

from farm.cli.options import Format, FormatOption, settings_from, with_settings
from farm.cli.terminal import print_records, say

_COLUMNS = ("op", "summary", "commands", "directions", "traits", "implementations")


@with_settings("plugin", "problems", "solutions")
def ops(form: FormatOption = Format.TABLE, **flags: Any) -> None:
    """List the ops, their commands and their implementations."""
    import registry
    from farm.kernels.plugins import plugins_loaded
    from registry.implementations import implementations

    with plugins_loaded(settings_from(flags)):
        records: list[dict[str, Any]] = [
            {
                "op": op.name,
                "summary": op.summary,
                "commands": list(op.commands),
                "directions": list(op.directions),
                "traits": list(op.traits),
                "implementations": [
                    {
                        "name": implementation.name,
                        "target": implementation.target,
                        "level": implementation.level,
                        "space": dict(implementation.space),
                    }
                    for implementation in implementations(op.name)
                ],
            }
            for op in registry.ops()
        ]
    if form is not Format.TABLE:
        print_records(_COLUMNS, records, form)
        return
    for record in records:
        say(f"{record['op'].removesuffix('::')}: {record['summary']}", bold=True)
        record["commands"] = record["commands"] or [record["op"] + "NAME"]
        record["implementations"] = [
            _describe_implementation(implementation) for implementation in record["implementations"]
        ]
        for column in _COLUMNS[2:]:
            say(f"  {column:<16} {', '.join(record[column]) or '-'}")


def _describe_implementation(implementation: dict[str, Any]) -> str:
    knobs = f", knobs {' '.join(implementation['space'])}" if implementation["space"] else ""
    name, target, level = (implementation[field] for field in ("name", "target", "level"))
    return f"{name} (target {target}, level {level}{knobs})"
