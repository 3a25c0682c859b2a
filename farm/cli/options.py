"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

from farm.settings import ARITHMETIC, SETTINGS, flag


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print; json is JSON Lines.")]
FilesArgument = Annotated[
    list[str], typer.Argument(metavar="FILES...", help="Command lists or logs; - reads standard input.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or URI, or its name.")]

PARSING = ("dialect", "max_batch", "plugin")
PLACEMENT = ("device", "address", "kind", "wait", "workers", "threads")
STORAGE = ("results", "name", "resume", "retry_failures", "cache")
MEASURING = ("precision", "min_time", "max_time", "min_samples", "max_samples", "l2", "check", "seed")
RUNNING = (
    *STORAGE,
    *PARSING,
    *("backend", "implementation", "knob", "tuning_db", "repeats"),
    *PLACEMENT,
    *("each_kind", "timeout", "build_timeout", "memory_limit"),
    *MEASURING,
    *ARITHMETIC,
)
JUDGING = ("min_effect", "confirmations", "known_failures", "series")

_CONFIG = Annotated[str | None, typer.Option(metavar="FILE", help="A TOML file of settings; flags beat it.")]


def with_settings(*names: str, **own_help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command `--config` and a flag for each named setting.

    The command takes them as `config` and `flags`, which holds only the flags that were given.
    `own_help` replaces the help of a setting that means something else to this command.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            command(
                **arguments, flags={name: value for name, value in given.items() if value not in (None, [])}
            )

        own = [
            each
            for each in inspect.signature(command).parameters.values()
            if each.name not in ("config", "flags")
        ]
        added = {"config": _CONFIG} | {name: _option(name, own_help.get(name)) for name in names}
        parameters = own + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in added.items()
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate


def _option(name: str, own_help: str | None) -> Any:
    rules, default = SETTINGS[name].metadata, SETTINGS[name].default
    kind, help_text = rules["kind"], rules["help"]
    if isinstance(default, tuple):
        kind, help_text, default = list[kind], f"{help_text} Repeatable.", ", ".join(default)  # type: ignore[valid-type]
    if default:
        help_text += f"  [default: {default:g}]" if kind is float else f"  [default: {default}]"
    metavar = rules["metavar"] or "|".join(rules.get("choices", ())) or None
    return Annotated[
        kind | None, typer.Option(flag(name), metavar=metavar, help=own_help or help_text, show_default=False)
    ]
