"""This is the `farm` command. Each subcommand is a thin function that imports what it needs when it runs."""

import contextlib
import gc
import logging
import os
import signal
import sys
import threading
import time
from typing import Annotated

import typer

from farm.cli import cache
from farm.cli.ab import ab
from farm.cli.bisect import bisect
from farm.cli.capture import capture
from farm.cli.check import check
from farm.cli.compare import accept, compare, nightly
from farm.cli.doctor import doctor
from farm.cli.export import export
from farm.cli.ops import ops
from farm.cli.parse import parse
from farm.cli.report import report
from farm.cli.run import run
from farm.cli.show import show
from farm.cli.template import template
from farm.cli.terminal import Diagnostics, MaskedStream
from farm.cli.tune import tune
from farm.core.errors import FarmError, log
from farm.core.version import __version__

# Imports and long lists make millions of objects and almost no garbage, so the collector runs rarely.
_OBJECTS_PER_COLLECTION = 100_000
_SECONDS_TO_STOP = 8.0

app = typer.Typer(
    help="Checks and times tensor ops from MIOpenDriver-style commands, on this machine or a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # With rich, help pages take twice as long to appear.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    run,
    check,
    parse,
    show,
    compare,
    ab,
    bisect,
    nightly,
    accept,
    report,
    tune,
    export,
    capture,
    ops,
    doctor,
    template,
):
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


def _stop_on_signals() -> None:
    """Makes Ctrl-C and SIGTERM give farm some time to clean up, and then end it.

    A store that does not answer holds a thread in native code, where Python runs no handler. Ending at
    once is safe: every write is atomic, and workers end with their parent.
    """
    signalled, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    stops = (signal.SIGINT, signal.SIGTERM)

    def interrupt_once(*_: object) -> None:
        # Slurm and a job's script may both send SIGTERM, and the second must not cut the cleaning up short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, interrupt_once)

    def exit_after_grace_period() -> None:
        while os.read(signalled, 1)[0] not in stops:
            pass
        time.sleep(_SECONDS_TO_STOP)
        os._exit(130)

    threading.Thread(target=exit_after_grace_period, daemon=True).start()


def _discard_output() -> None:
    """Discards standard output, which Python would otherwise flush again on exit, with a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    """Runs the command line, and turns errors and signals into exit statuses."""
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 - it is None after `>&-`
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    sys.stdout, sys.stderr = MaskedStream(sys.stdout), MaskedStream(sys.stderr)
    log.addHandler(Diagnostics())
    log.setLevel(logging.INFO)
    log.propagate = False
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    _stop_on_signals()
    try:
        try:
            app(prog_name="farm")
        finally:
            sys.stdout.flush()
            # Freezing saves a last collection. But torch's extensions would report frozen objects as leaks.
            if "torch" not in sys.modules:
                gc.freeze()
    except FarmError as error:
        log.error("error: %s", error)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # This happens after `farm show RUN | head`.
        _discard_output()
        sys.exit(141)
    except OSError as error:
        _discard_output()
        with contextlib.suppress(OSError):
            log.error("error: %s: %s", error.filename or "cannot write", error.strerror or error)
        sys.exit(2)
