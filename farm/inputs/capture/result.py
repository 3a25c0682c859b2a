"""What a capture found."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from farm.core.errors import FarmError

if TYPE_CHECKING:
    from registry.ops.aten.calls import Mapped


@dataclass
class Capture:
    """Its text form is a list that farm reads."""

    commands: Counter[str] = field(default_factory=Counter)
    """How often each command was met, in the order of first use."""
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The calls that have no command, by op and reason."""
    notes: Counter[str] = field(default_factory=Counter)
    """The calls whose command differs from them in some way, by that way."""

    def summary(self) -> str:
        """Totals, then what was changed and what was left out."""
        lines = [
            f"{len(self.commands)} commands, run {self.commands.total()} times in all; "
            f"{self.left_out.total()} calls left out"
        ]
        lines += [f"changed ({count}): {note}" for note, count in self.notes.most_common()]
        ops_by_reason: dict[str, list[str]] = {}
        for (op, reason), count in self.left_out.most_common():
            ops_by_reason.setdefault(reason, []).append(f"{op} ({count})")
        lines += [f"left out, {reason}: {', '.join(ops)}" for reason, ops in ops_by_reason.items()]
        # Names come from the trace, and must not start a line of their own or steer a terminal.
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)

    def __str__(self) -> str:
        comments = [f"# {line}\n" for line in self.summary().split("\n")]
        return "".join(comments + [f"{count}\t{command}\n" for command, count in self.commands.items()])

    def write(self, path: str | os.PathLike[str]) -> None:
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(str(self), encoding="utf-8")
        except OSError as error:
            raise FarmError(f"cannot write {path}: {error.strerror}") from None


def add_call(result: Capture, mapped: Mapped, count: int) -> None:
    for command in [mapped.line] if mapped.line else [case.command() for case in mapped.cases]:
        result.commands[command] += count
    for note in mapped.notes:
        result.notes[note] += count


def reason(op: str, error: Exception) -> tuple[str, str]:
    """An entry of `left_out`. The op's name is taken out of the cause, so that ops can share one."""
    cause = str(error).partition("; ")[0]
    return op, cause.partition(" ")[2] if cause.startswith("aten::") else cause
