"""Finds the commands in a line of any text."""

import functools
import re
import sys
from typing import NamedTuple

from farm.inputs.commands.suspects import resembles_command, suspicion
from farm.inputs.commands.words import FLAG, drop_variables, split_command
from farm.inputs.limits import MAX_COMMANDS_PER_LINE
from farm.inputs.lines import holds_any
from registry.catalog import commands, op_for_command, ops
from registry.dialects import DRIVERS
from registry.dialects.boo import without_driver_flags
from registry.errors import ParseError

_DRIVER = re.compile(rf"""({"|".join(DRIVERS)})(?:\.exe)?(\\?["']*)[ \t]+""")
_LONGEST_DRIVER = max(map(len, DRIVERS))
_DASHED_WORD = re.compile(r"-(?<=[\s\\]-)[^\s>]")
_PROGRAM_END = re.compile(r"""^([\w-]+)(?:\.exe)?["']*(?=\s)""")
_FOREIGN_PROGRAM = re.compile(r"(?:fusilli|rocmlir)[\w-]{0,40}\s+$", re.IGNORECASE)
_SHELL_SEPARATOR = re.compile(r"[;|&`,\t]")
# The rest of a CSV cell or JSON string, whose own quotes are doubled or escaped.
_REST_OF_STRING = re.compile(r'(?>(?:[^"\\]++|""|\\.?)*)')
_STRING_ESCAPE = re.compile(r'""|\\["\\nt]')
_UNESCAPED = {'""': '"', '\\"': '"', "\\\\": "\\", "\\n": ";", "\\t": "\t"}
_MORE_OF_THE_COMMAND = re.compile(r"[\s;|,]*+--?[A-Za-z]|, +\d+(?:,|$)|(?:\* ?|')\d")
_REMEMBERED, _MAX_REMEMBERED_LENGTH = 16_384, 1_000


class Found(NamedTuple):
    """A command's words, or the reason why what looked like a command has none."""

    words: tuple[str, ...] = ()
    dialect: str | None = None
    """That of the driver named on the line."""
    dropped: tuple[str, ...] = ()
    """Shell variables."""
    problem: str | None = None


class Finder:
    """Knows the command names that are registered when it is made."""

    def __init__(self) -> None:
        names = "|".join(map(re.escape, commands()))
        pattern = rf"""(?:{names})(?:\{{[\w,]*+\}})?(?:\.exe)?["']*(?=\s++\\?-[^\s>])"""
        self._namespaces = [op.name for op in ops() if op.name.endswith("::")]
        if namespaces := "|".join(map(re.escape, self._namespaces)):
            pattern += rf"""|(?:{namespaces})[\w.]++(?=\s++(?:\\?["']|[\[(]\s*+[][()]))"""
        if "torch" in sys.modules:  # else no custom op is defined
            self._namespaces.append("::")
            pattern += r"""|\w++::\w++(?=\s++\\?["']\[\[)"""
        self._bare_name = re.compile(rf"(?<![\w.-])(?:{pattern})")
        # Or a steering flag would take `1,conv` as its value, and two commands would become one.
        self._comma_before_name = re.compile(rf",(?={pattern})")
        # A log repeats a few commands behind ever-changing prefixes.
        self._remembered = functools.lru_cache(_REMEMBERED)(self._commands_from)

    def find(self, text: str) -> tuple[str, tuple[Found, ...]]:
        """The text before the first command, and the commands."""
        start = self._start(text)
        if start is None:
            return "", self._without_start(text)
        prefix, tail = text[:start], text[start:]
        read = self._remembered if len(tail) <= _MAX_REMEMBERED_LENGTH else self._commands_from
        return prefix, read(tail, '"' in prefix and _opens_string(prefix))

    def _start(self, text: str) -> int | None:
        near = text.find("river")  # in both names, and far quicker to find than they are
        driver = _DRIVER.search(text, near - _LONGEST_DRIVER) if near >= 0 else None
        end = driver.start() if driver else len(text)
        head = text[:end]
        has_flag = "-" in head and _DASHED_WORD.search(head)
        if has_flag or ("::" in head and holds_any(head, self._namespaces)):
            name = self._bare_name.search(text, 0, end)
            if name and not _is_argument(name[0], text[: name.start()]):
                return name.start()
        return end if driver else None

    def _without_start(self, text: str) -> tuple[Found, ...]:
        if " " not in (name := text.strip()) and op_for_command(name):
            return (Found((name,)),)
        cause = suspicion(text)
        return (Found(problem=cause),) if cause else ()

    def _commands_from(self, text: str, in_string: bool) -> tuple[Found, ...]:
        found: list[Found] = []
        for _ in range(MAX_COMMANDS_PER_LINE):
            try:
                command, rest = self._first_command(text, in_string)
            except ParseError as error:
                return (*found, Found(problem=str(error)))
            found += [command] if command else []
            start = self._start(rest) if rest else None
            if start is None:
                cause = suspicion(rest) if rest else None
                return (*found, Found(problem=cause)) if cause else tuple(found)
            text, in_string = rest[start:], rest[:start].endswith('"')
        return (Found(problem=f"over {MAX_COMMANDS_PER_LINE} commands on one line; put each on its own"),)

    def _first_command(self, text: str, in_string: bool) -> tuple[Found | None, str]:
        """The command that the text starts with, unless it only mentions a driver, and what follows."""
        dialect, after_string = None, ""
        if driver := _DRIVER.match(text):
            dialect, text = DRIVERS[driver[1]], text[driver.end() :]
            in_string = in_string and driver[2] != '"'  # that quote closed the driver's path
        elif (program := _PROGRAM_END.match(text)) and program[0] != program[1]:
            in_string = in_string and not program[0].endswith('"')
            text = program[1] + text[program.end() :]
        if in_string and (inside := _REST_OF_STRING.match(text)):
            after_string = text[inside.end() + 1 :]
            text = _STRING_ESCAPE.sub(lambda escape: _UNESCAPED[escape[0]], inside[0])
        if "," in text:
            text = self._comma_before_name.sub(";", text)
        words, rest, by_shell = split_command(text, literals="::" in text)
        if dialect == "boo":
            words = without_driver_flags(words)
            if len(words) == 1 and " " in words[0]:  # it also takes a command as one quoted argument
                words = split_command(words[0], literals="::" in text).words
        if not words or "--help" in words or words[0] in ("-h", "--version"):
            return None, f"{rest};{after_string}"
        if driver and _is_prose(words):
            return None, f"{text};{after_string}"
        if rest and self._belongs_to_command(rest, by_shell):
            raise ParseError(
                f"the command is interrupted at {rest.strip()[:30]!r}; remove what is not a flag"
            )
        dropped: list[str] = []
        if "$" in text or "%" in text:
            words, dropped = drop_variables(words)
        return Found(
            tuple(words), dialect, tuple(dropped)
        ), f"{rest};{after_string}" if after_string else rest

    def _belongs_to_command(self, rest: str, by_shell: bool) -> bool:
        """Whether dropping what follows a command would drop some of its flags or values."""
        if _MORE_OF_THE_COMMAND.match(rest):
            return True
        return not by_shell and FLAG.search(rest) is not None and self._start(rest) is None


def _opens_string(prefix: str) -> bool:
    return (prefix.count('"') - prefix.count('\\"')) % 2 == 1


def _is_argument(name: str, prefix: str) -> bool:
    """Whether a bare name is a word on another program's command line, as in `train --model conv -n 4`."""
    if "-" in name or "::" in name or not prefix:
        return False
    command_line = _SHELL_SEPARATOR.split(prefix)[-1]
    return bool(FLAG.search(command_line) or _FOREIGN_PROGRAM.search(command_line))


def _is_prose(words: list[str]) -> bool:
    """Whether the words after a driver's name only talk about it."""
    if op_for_command(words[0]) or "::" in words[0]:
        return False
    if len(words) == 1 and (words[0].startswith("$") or resembles_command(words[0])):
        return False
    return words[0] in ("with", "without", "using", "and") or not any(map(FLAG.match, words[:2]))
