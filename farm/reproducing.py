"""The shell line that runs one row's case again."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from farm.knobs import knob_word
from farm.settings import ARITHMETIC, SETTINGS, flag

_SETTINGS_THAT_MATTER = (
    "plugin",
    "address",
    "threads",
    "timeout",
    "build_timeout",
    "memory_limit",
    "check",
    "seed",
    *ARITHMETIC,
)


def reproducer(row: Mapping[str, Any], manifest: Mapping[str, Any]) -> str:
    """Same case, kernel, kind of device and random inputs."""
    return f"echo {shlex.quote(row['command'])} | {farm_command(row, manifest)}"


def farm_command(row: Mapping[str, Any], manifest: Mapping[str, Any]) -> str:
    """What the case is piped into, which is the same for every case of one kernel."""
    words = ["farm", "run", "-", "--device", "cpu" if row["target"].startswith("cpu") else "gpu"]
    if len({environment["kind"] for environment in manifest["environments"].values()}) > 1:
        words += ["--kind", row["kind"]]
    if row["backend"] != "eager":
        words += ["--backend", row["backend"]]
    if row["implementation"]:
        words += ["--implementation", row["implementation"]]
    for knob, value in json.loads(row.get("config") or "{}").items():
        words += ["--knob", knob_word(knob, value)]
    for name in _SETTINGS_THAT_MATTER:
        value = manifest["settings"].get(name)
        if value is not None and value != SETTINGS[name].default:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag(name)] if each is True else [flag(name), str(each)]
    return shlex.join(words)
