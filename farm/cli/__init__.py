"""The `farm` command. Each subcommand is a thin function that imports what it needs when it runs."""

import logging
import os
import signal
import sys
from typing import Annotated

import typer

from farm.cli import cache
from farm.cli.compare import accept, compare, nightly
from farm.cli.doctor import doctor, ops
from farm.cli.export import export, report
from farm.cli.parse import capture, parse
from farm.cli.run import run, tune
from farm.cli.show import show
from farm.cli.terminal import Diagnostics
from farm.core.errors import FarmError, log
from farm.core.version import __version__

app = typer.Typer(
    help="Checks and times tensor ops from MIOpenDriver-style commands, on this machine or a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # rich's help pages take twice as long to appear
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (run, parse, show, compare, nightly, accept, report, tune, export, capture, ops, doctor):
    app.command()(command)
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"farm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    log.addHandler(Diagnostics())
    log.setLevel(logging.INFO)
    log.propagate = False
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="farm")
        finally:
            sys.stdout.flush()
    except FarmError as error:
        log.error("error: %s", error)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `farm show RUN | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
