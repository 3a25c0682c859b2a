"""Tells the page's search how the run's commands may be typed.

A stored command has one spelling of each flag and leaves out the defaults, but a user's line need not.
"""

from collections.abc import Iterable
from typing import Any

from registry.catalog import commands
from registry.ops.gemm import driver as gemm_driver
from registry.ops.gemm.signature import DRIVER_COMMANDS

_WORDS_BEFORE_FLAGS = 2  # A stored command starts with its name, or with a driver and then its name.


def flag_spellings(stored_commands: Iterable[str]) -> dict[str, list[dict[str, Any]]]:
    """Returns the flags of each command name that occurs. The ops of plugins are not loaded, and are left out."""
    starts = {
        tuple(command.split(" ", _WORDS_BEFORE_FLAGS)[:_WORDS_BEFORE_FLAGS]) for command in stored_commands
    }
    known = {name: op.flags for name, op in commands().items()}
    known |= dict.fromkeys(DRIVER_COMMANDS, gemm_driver.FLAGS)  # That op has a table for each program.
    tables = {name: known[name] for start in starts for name in start if name in known}
    return {
        name: [
            {
                "short": flag.short,
                "name": flag.name,
                "default": None if flag.default is None else str(flag.default),
                "is_steering": flag.is_steering,
            }
            for flag in table.flags
        ]
        for name, table in sorted(tables.items())
        if table
    }
