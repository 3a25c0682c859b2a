"""This module declares `farm ops`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from farm.cli.options import Format, FormatOption, settings_from, with_settings
from farm.cli.terminal import print_records, say, wrapped
from farm.core.errors import FarmError

if TYPE_CHECKING:
    from registry import Flag, Op, Signature, TensorSpec

_COLUMNS = ("op", "summary", "commands", "directions", "traits", "implementations")
_TITLE_WIDTH = 19

Subject = Annotated[
    str | None,
    typer.Argument(
        metavar="[OP | 'COMMAND']",
        help="An op, to see its flags, rules and examples; or a command in quotes, to see its tensors.",
        show_default=False,
    ),
]


@with_settings("plugin", "problems", "solutions")
def ops(subject: Subject = None, form: FormatOption = Format.TABLE, **flags: Any) -> None:
    """List the ops, describe one, or show the tensors that a command's kernel takes and returns."""
    import registry
    from farm.kernels.plugins import plugins_loaded
    from registry.catalog import op_named

    with plugins_loaded(settings_from(flags)):
        cases = _cases_of(subject) if subject and len(subject.split()) > 1 else []
        chosen = [op_named(cases[0].op)] if cases else [_op_called(subject)] if subject else registry.ops()
        if form is not Format.TABLE:
            print_records(_COLUMNS, map(_record_of, chosen), form)
        elif cases:
            _print_cases(cases)
        else:
            for op in chosen:
                _print_summary(op)
            if subject:
                _print_details(chosen[0])


def _op_called(name: str) -> Op:
    """Returns the op that has this name, or that has a command of this name."""
    import registry
    from registry.catalog import op_for_command
    from registry.errors import suggestion

    by_name = {op.name.removesuffix("::"): op for op in registry.ops()}
    if not (op := by_name.get(name) or op_for_command(name)):
        raise FarmError(f"no op is named {name[:60]}{suggestion(name, by_name) or '; farm ops lists them'}")
    return op


def _cases_of(command: str) -> list[Signature]:
    from registry import ParseError, parse_command

    try:
        return list(parse_command(command))
    except ParseError as error:
        raise FarmError(f"cannot read the command: {error}") from None


def _record_of(op: Op) -> dict[str, Any]:
    from registry.implementations import implementations

    return {
        "op": op.name,
        "summary": op.summary,
        "commands": list(op.commands),
        "directions": list(op.directions),
        "traits": list(op.traits),
        "implementations": [
            {"name": entry.name, "target": entry.target, "level": entry.level, "space": dict(entry.space)}
            for entry in implementations(op.name)
        ],
    }


def _print_summary(op: Op) -> None:
    record = _record_of(op)
    say(f"{op.name.removesuffix('::')}: {op.summary}", bold=True)
    record["commands"] = record["commands"] or [op.name + "NAME"]
    record["implementations"] = list(map(_describe_implementation, record["implementations"]))
    for column in _COLUMNS[2:]:
        _print_field(column, ", ".join(record[column]) or "-")


def _print_field(title: str, text: str) -> None:
    say(f"  {title}".ljust(_TITLE_WIDTH) + text)


def _describe_implementation(implementation: dict[str, Any]) -> str:
    knobs = f", knobs {' '.join(implementation['space'])}" if implementation["space"] else ""
    name, target, level = (implementation[field] for field in ("name", "target", "level"))
    return f"{name} (target {target}, level {level}{knobs})"


def _print_details(op: Op) -> None:
    from registry.catalog import rules_of
    from registry.problems.keywords import BACKWARD

    flags = [
        _describe_flag(flag)
        for flag in (op.flags.flags if op.flags else ())
        if not flag.is_steering and (flag.name != BACKWARD or len(op.directions) > 1)
    ]
    for title, lines in (("flags, defaults", flags), ("examples", op.examples)):
        for index, line in enumerate(lines):
            _print_field("" if index else title, line)
    for paragraph in rules_of(op):
        say()
        for line in wrapped(" ".join(paragraph.split()), "  ").splitlines():
            say(line)


def _describe_flag(flag: Flag) -> str:
    from registry.problems.keywords import REQUIRED

    spellings = [f"-{flag.short}"] * bool(flag.short) + [f"--{flag.name}"] * (flag.name != flag.short)
    if flag.default is REQUIRED:
        return f"{', '.join(spellings)} (required)"
    default = ",".join(map(str, flag.default)) if isinstance(flag.default, tuple) else flag.default
    default = (
        int(default) if isinstance(default, bool) else default
    )  # The driver's flags take no word for it.
    return ", ".join(spellings) + ("" if default in (None, "") else f" {default}")


def _print_cases(cases: list[Signature]) -> None:
    for case in cases:
        say(f"{case.direction}: {case.command()}", bold=True)
        for title, specs in (("takes", case.inputs()), ("returns", case.outputs())):
            for index, spec in enumerate(specs):
                say(f"  {'' if index else title:<8} {_describe_tensor(spec)}")


def _describe_tensor(spec: TensorSpec) -> str:
    layout = "any strides" if spec.any_layout else f"strides {list(spec.strides)}"
    return f"{spec.name}: {spec.dtype} {list(spec.shape)}, {layout}" + ", written in place" * spec.mutated
