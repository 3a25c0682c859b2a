"""`farm cache`"""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from farm.cli.options import PARSING, PLACEMENT, Format, FormatOption, with_settings
from farm.cli.progress import progress_display
from farm.cli.terminal import print_records, print_table, say
from farm.errors import FarmError
from farm.status import FAILURES, OK
from farm.wording import counted, short_command

if TYPE_CHECKING:
    from farm.cache.findings import Finding
    from farm.cache.store import Cache

app = typer.Typer(
    help="Compile ahead of time, and look after the cache.", no_args_is_help=True, rich_markup_mode=None
)

_CHOOSING = (
    *("results", *PARSING, "backend", "implementation", "knob", "tuning_db"),
    *(*PLACEMENT, "build_timeout", "memory_limit"),
)
_MOST_LISTED = 50

Folder = Annotated[str | None, typer.Argument(metavar="[DIR]", help="The cache; ~/.cache/farm by default.")]
Sources = Annotated[
    list[str] | None,
    typer.Argument(metavar="SOURCE...", help="Command lists, runs, or models as FILE.py:FACTORY."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target", metavar="ARCH", help="A device that need not be here: gfx942, sm_80... Repeatable."
    ),
]


@app.command()
@with_settings(*_CHOOSING)
def build(
    sources: Sources = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", "--cache", metavar="DIR", help="The cache; ~/.cache/farm by default."),
    ] = None,
    targets: Targets = None,
    form: FormatOption = Format.TABLE,
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Compile what the cache lacks. Without --backend: as a run did, or else with every compiler."""
    from farm.cache.filling import fill
    from farm.cache.planning import requested
    from farm.cache.store import Cache

    with requested(sources or [], targets or [], config, flags | {"cache": output}) as request:
        if not sources and not request.settings.tuning_db:
            raise FarmError("name what to compile: a command list, a run, FILE.py:FACTORY or --tuning-db")
        with progress_display() as on_progress:
            findings = fill(request, on_progress)
    words = {"miss": "compiled", "hit": "already there"}
    failed = request.rejected or any(each.status in FAILURES for each in findings)
    _report(
        findings,
        [words[each.cache or ""] if each.status == OK else each.status for each in findings],
        form,
        Cache.existing(request.settings.cache),
        rejected=request.rejected,
        failed=bool(failed),
    )


@app.command()
@with_settings(*_CHOOSING)
def verify(
    folder: Folder = None,
    sources: Sources = None,
    targets: Targets = None,
    form: FormatOption = Format.TABLE,
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Load every entry, or all that the sources need, in a fresh process; say why any would miss."""
    from farm.cache.lookup import HIT, UNPROVEN
    from farm.cache.planning import requested
    from farm.cache.store import Cache
    from farm.cache.verifying import verify_entries, verify_sources

    with requested(sources or [], targets or [], config, flags | {"cache": folder}) as request:
        cache = Cache.existing(request.settings.cache)
        check = verify_sources if sources or request.settings.tuning_db else verify_entries
        with progress_display() as on_progress:
            findings = check(cache, request, on_progress)
    if not findings and check is verify_entries:
        raise FarmError(f"{cache.root} holds no entries; farm cache build adds them")
    failed = request.rejected or any(each.cache not in (HIT, UNPROVEN) for each in findings)
    verdicts = [each.cache or each.status for each in findings]
    _report(findings, verdicts, form, cache, rejected=request.rejected, failed=bool(failed))


@app.command("list")
@with_settings()
def list_entries(
    folder: Folder = None, form: FormatOption = Format.TABLE, *, config: str | None, flags: dict[str, Any]
) -> None:
    """List the entries."""
    from farm.cache.inventory import Item, items

    listed = items(cache := _existing(folder, config))
    if form is not Format.TABLE:
        print_records([each.name for each in fields(Item)], map(asdict, listed), form)
        return
    print_table(
        ("target", "threads", "size", "unused", "kernel", "command"),
        [
            (
                *(item.target or "-", item.threads or "-", _size(item.bytes), f"{item.unused_days:.0f} d"),
                _kernel(item),
                short_command(item.command or f"{item.file}: {item.damage}"),
            )
            for item in listed
        ],
        right=("threads", "size", "unused"),
    )
    say(f"\n{_total(listed)} in {cache.root}")


@app.command()
@with_settings("plugin", *PLACEMENT)
def prune(
    folder: Folder = None,
    stale: Annotated[bool, typer.Option("--stale", help="Remove what verify calls stale here.")] = False,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help="Remove what was last used longer ago.")
    ] = None,
    max_size: Annotated[
        float | None, typer.Option(metavar="MB", min=0, help="Keep only this much, the last used first.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Remove damaged entries, and those that the options name."""
    from farm.cache import inventory

    cache = _existing(folder, config)
    removed = inventory.prune(
        cache,
        stale=_stale_files(cache, config, flags) if stale else (),
        unused_days=older_than,
        most_bytes=None if max_size is None else max_size * 1e6,
        dry_run=dry_run,
    )
    for item, reason in removed:
        say(f"{reason}: {_kernel(item)}: {short_command(item.command or item.file)}")
    say(f"{'Would remove' if dry_run else 'Removed'} {_total([item for item, _ in removed])}", bold=True)


@app.command()
@with_settings()
def env(folder: Folder = None, *, config: str | None, flags: dict[str, Any]) -> None:
    """Print the settings with which a program's torch.compile finds the cached models."""
    cache = _existing(folder, config)
    if not (lines := _export_lines(cache)):
        raise FarmError(f"{cache.root} holds no model; farm cache build FILE.py:FACTORY adds one")
    say("\n".join(lines))


def _existing(folder: str | None, config: str | None) -> "Cache":
    from farm.cache.store import Cache
    from farm.config import resolve

    return Cache.existing(resolve(config, {"cache": folder}).cache)


def _stale_files(cache: "Cache", config: str | None, flags: dict[str, Any]) -> set[str]:
    from farm.cache.lookup import STALE
    from farm.cache.planning import requested
    from farm.cache.verifying import verify_entries

    with (
        requested([], [], config, flags | {"cache": cache.root}) as request,
        progress_display() as on_progress,
    ):
        return {each.file for each in verify_entries(cache, request, on_progress) if each.cache == STALE}


def _report(
    findings: Sequence["Finding"],
    words: Sequence[str],
    form: Format,
    cache: "Cache",
    *,
    rejected: int,
    failed: bool,
) -> None:
    """Prints each finding that has something to say, then the counts, and exits."""
    from farm.cache.findings import Finding
    from farm.cache.models import BACKEND as MODEL

    if err := form is not Format.TABLE:
        print_records([each.name for each in fields(Finding)], map(asdict, findings), form)
    notable = [(each, word) for each, word in zip(findings, words, strict=True) if each.message]
    for finding, word in notable[:_MOST_LISTED]:
        cause = (finding.message or "").partition("\n")[0]
        say(f"{finding.where}: {word}: {cause}", err=err)
        if finding.command:
            say(
                f"  {_kernel(finding)} on {finding.target or 'this machine'}: {short_command(finding.command)}",
                err=err,
            )
    if len(notable) > _MOST_LISTED:
        say(f"{len(notable) - _MOST_LISTED:,} more; --format json has them all", err=err)
    parts = [f"{number:,} {word}" for word, number in Counter(words).most_common()] or ["nothing to compile"]
    parts += [f"{counted(rejected, 'line')} rejected"] * bool(rejected)
    say("\n" * bool(notable) + ", ".join(parts), err=err, bold=True, fg="red" if failed else "green")
    say(f"Cache: {cache.root}", err=err)
    if any(each.backend == MODEL for each in findings) and (lines := _export_lines(cache)):
        say(
            "\n".join(["\nRun your program with these settings, which farm cache env prints again:", *lines]),
            err=err,
        )
    raise typer.Exit(int(failed))


def _export_lines(cache: "Cache") -> list[str]:
    from farm.cache.models import program_environment

    return [f"export {name}={shlex.quote(value)}" for name, value in program_environment(cache).items()]


def _kernel(record: Any) -> str:
    from farm.knobs import knob_word

    knobs = [knob_word(*knob) for knob in json.loads(record.config or "{}").items()]
    return " ".join(["/".join(filter(None, [record.backend, record.implementation])), *knobs])


def _total(listed: Sequence[Any]) -> str:
    return f"{len(listed):,} {'entry' if len(listed) == 1 else 'entries'}, {_size(sum(each.bytes for each in listed))}"


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
