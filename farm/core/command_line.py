"""Rebuilds a command line from what a run stored."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from farm.core.candidate import Candidate, knob_words
from farm.core.config import default_first_call_timeout
from farm.core.manifest import ANSWERS, COMMAND_TEXT_NAME, STANDARD_INPUT_NAME, InputFile, Manifest, RunSetup
from farm.core.masking import shell_command
from farm.core.rows import Row
from farm.core.seeds import kernel_seed
from farm.core.settings import (
    ARITHMETIC,
    JUDGING,
    PAIRED_MIN_EFFECT,
    PAIRING,
    RUNNING,
    SETTINGS,
    Settings,
    flag,
)
from farm.core.status import FAILURES, OUT_OF_MEMORY
from registry.implementation_record import REFERENCE

_FOR_ONE_CASE = (
    *("plugin", "address", "threads", "timeout", "build_timeout", "memory_limit"),
    *("check", "values", "seed"),
)
# These words of a message show a failure that took more calls than `farm check` makes.
_AFTER_MANY_CALLS = ("right at first", "while timing")
_NOT_REPEATED = ("name", "resume", "retry_failures", "repeats")
_BEYOND_RUNNING = {
    "nightly": JUDGING,
    "ab": (*PAIRING, "min_effect"),
    "bisect": ("repo", "build", "min_effect"),
}


def reproducer(row: Mapping[str, Any], run: RunSetup) -> str:
    """Returns a shell command that runs one row again, with the same case, kernel, kind of device and inputs."""
    # The echo of some shells would take a backslash for the start of an escape.
    printer = r"printf '%s\n'" if "\\" in row["command"] else "echo"
    return f"{printer} {shlex.quote(row['command'])} | {farm_command(row, run)}"


def farm_command(row: Mapping[str, Any], run: RunSetup) -> str:
    """Returns the farm command that a reproducer pipes its case into.

    Unless the row failed, the command is the same for every case.
    """
    if run.settings.base or run.settings.new:
        # Only a server's log chooses the serving engine's kernel for both sides, so it stays the input.
        inputs = run.inputs if run.settings.model_config else [InputFile(STANDARD_INPUT_NAME)]
        return command_of("ab", replace(run, inputs=inputs))
    verb = "check" if _check_reproduces(row, run) else "run"
    words = ["farm", verb, "-", "--device", "cpu" if row["target"].startswith("cpu") else "gpu"]
    if len(run.kinds) > 1:
        words += ["--kind", row["kind"]]
    if row["backend"] != "eager":
        words += ["--backend", row["backend"]]
    if row["implementation"]:
        words += ["--implementation", row["implementation"]]
    for word in knob_words(row.get("config")):
        words += ["--knob", word]
    settings = run.settings
    if row.get("status") in FAILURES and row.get("seed") is not None:
        settings = replace(
            settings, seed=kernel_seed(int(row["seed"]), row["key"], Candidate.in_row(cast(Row, row)))
        )
    # Name only this row's file, because a folder would run all of its problems again.
    if settings.problems and str(row.get("file")).endswith(".py"):
        settings = replace(settings, problems=(row["file"],))
    if isinstance(run, Manifest) and run.plan == "judge":  # Such a run holds the texts.
        answer = "/".join([row["file"].rsplit("/", 2)[0], ANSWERS, row["implementation"]])
        settings = replace(settings, problems=(row["file"],), solutions=(answer,))
    sets = ("problems",) if row["implementation"] == REFERENCE else ("problems", "solutions")
    return shell_command(words + _flags(settings, (*_FOR_ONE_CASE, "timer", *sets, *ARITHMETIC)))


def _check_reproduces(row: Mapping[str, Any], run: RunSetup) -> bool:
    """Says whether the row failed in a way that needs no cluster, no timer and no watch on memory."""
    settings, message = run.settings, str(row.get("message"))
    if row.get("status") not in FAILURES or row["status"] == OUT_OF_MEMORY:
        return False
    is_plain = not settings.address and len(run.kinds) <= 1 and settings.timer == SETTINGS["timer"].default
    return is_plain and not any(words in message for words in _AFTER_MANY_CALLS)


def command_of(verb: str, run: RunSetup, *more: str) -> str:
    """Returns `farm VERB` with the run's input files, and with those of its settings that the verb takes."""
    files = (
        "-" if file.path in (STANDARD_INPUT_NAME, COMMAND_TEXT_NAME) else file.path
        for file in run.inputs
        if not file.is_from_set
    )
    names = (name for name in (*RUNNING, *_BEYOND_RUNNING.get(verb, ())) if name not in _NOT_REPEATED)
    return shell_command(["farm", verb, *files, *_flags(run.settings, names, verb), *more])


def bisect_command(run: RunSetup, good: str, bad: str) -> str:
    """Returns the `farm bisect` command for a run. The new side's choice of kernel applies to every commit."""
    own = [word.partition("=") for word in run.settings.new]
    choices = [
        word for key, _, value in own if key.replace("-", "_") in RUNNING for word in (flag(key), value)
    ]
    return command_of("bisect", run, *choices, "--good", good[:12], "--bad", bad[:12])


def _flags(settings: Settings, names: Iterable[str], verb: str = "run") -> list[str]:
    """Returns the flags for the named settings that differ from their defaults."""
    words = []
    for name in names:
        if (value := getattr(settings, name)) != _default(name, verb, settings):
            for item in value if isinstance(value, tuple) else [value]:
                words += [flag(name)] if item is True else [flag(name), str(item)]
    return words


def _default(name: str, verb: str, settings: Settings) -> Any:
    """Returns the value at which a flag may be left out, or None if it is needed at any value."""
    if name == "build_timeout":
        # Without this flag, the limit on a first call follows --timeout.
        implied = default_first_call_timeout({"timeout": settings.timeout})
        if settings.build_timeout == settings.first_call_timeout != implied:
            return None
    return PAIRED_MIN_EFFECT if name == "min_effect" and verb in ("ab", "bisect") else SETTINGS[name].default
