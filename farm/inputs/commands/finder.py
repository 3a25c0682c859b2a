"""Finds the commands in one line of text.

A command starts either with a driver, as in `./bin/MIOpenDriver conv -n 1`, or with a bare command name, as in
`conv -n 1`.
"""

import functools
import re
import sys
from typing import NamedTuple

from farm.inputs.commands.suspects import diagnose_line, resembles_command
from farm.inputs.commands.words import FLAG, drop_variables, split_command
from farm.inputs.limits import MAX_COMMANDS_PER_LINE
from farm.inputs.lines import contains_any
from registry.catalog import commands, op_for_command, ops
from registry.dialects import DRIVERS
from registry.dialects.boo import without_driver_flags
from registry.errors import ParseError

# This matches a driver's name. Group 2 has any quotes that close its path, as in `"bin/MIOpenDriver" conv`.
_DRIVER = re.compile(rf"""({"|".join(DRIVERS)})(?:\.exe)?(\\?["']*)[ \t]+""")
_LONGEST_DRIVER = max(map(len, DRIVERS))
# This matches the start of a word that begins with a dash, and so may be a flag.
_DASHED_WORD = re.compile(r"-(?<=[\s\\]-)[^\s>]")
# This matches a program's name with any `.exe` and closing quotes, as in `rocblas-bench.exe"`.
_PROGRAM_END = re.compile(r"""^([\w-]+)(?:\.exe)?["']*(?=\s)""")
# These programs have subcommands with the same names as farm's commands.
_FOREIGN_PROGRAM = re.compile(r"(?:fusilli|rocmlir)[\w-]{0,40}\s+$", re.IGNORECASE)
_SHELL_SEPARATOR = re.compile(r"[;|&`,\t]")
# This matches the rest of a CSV cell or a JSON string, in which quotes are doubled or escaped.
_REST_OF_STRING = re.compile(r'(?>(?:[^"\\]++|""|\\.?)*)')
_STRING_ESCAPE = re.compile(r'""|\\["\\nt]')
_UNESCAPED = {'""': '"', '\\"': '"', "\\\\": "\\", "\\n": ";", "\\t": "\t"}
# This matches text that continues a command: another flag, or more digits of a number that was split.
_MORE_OF_THE_COMMAND = re.compile(r"[\s;|,]*+--?[A-Za-z]|, +\d+(?:,|$)|(?:\* ?|')\d")
_CACHE_SIZE, _MAX_CACHED_LENGTH = 16_384, 1_000


class Found(NamedTuple):
    """A Found holds the words of one command, or the error for text that only looks like a command."""

    words: tuple[str, ...] = ()
    dialect: str | None = None
    """This is the dialect of the driver that the line names, if it names one."""
    dropped: tuple[str, ...] = ()
    """These shell variables were removed from the words."""
    error: str | None = None


class Finder:
    """A Finder finds commands in lines of text.

    It knows the command names that were registered when it was made.
    """

    def __init__(self) -> None:
        names = "|".join(map(re.escape, commands()))
        # A bare name is a command name, perhaps with a sweep such as `conv{,fp16}`, that a flag follows.
        pattern = rf"""(?:{names})(?:\{{[\w,]*+\}})?(?:\.exe)?["']*(?=\s++\\?-[^\s>])"""
        self._namespaces = [op.name for op in ops() if op.name.endswith("::")]
        # An op such as `aten::mm` is followed by a quoted or bracketed list, and not by a flag.
        if namespaces := "|".join(map(re.escape, self._namespaces)):
            pattern += rf"""|(?:{namespaces})[\w.]++(?=\s++(?:\\?["']|[\[(]\s*+[][()]))"""
        # A custom op of any namespace can be named, but none can exist before torch is imported.
        if "torch" in sys.modules:
            self._namespaces.append("::")
            pattern += r"""|\w++::\w++(?=\s++\\?["']\[\[)"""
        self._bare_name = re.compile(rf"(?<![\w.-])(?:{pattern})")
        # A comma before a name separates two commands. Otherwise a flag whose value is ignored would take
        # `1,conv` as that value, and the two commands would become one.
        self._comma_before_name = re.compile(rf",(?={pattern})")
        # A log repeats a few commands after prefixes that always change, so results are cached without the
        # prefix.
        self._read_commands_cached = functools.lru_cache(_CACHE_SIZE)(self._read_commands)

    def find(self, text: str) -> tuple[str, tuple[Found, ...]]:
        """Returns the text before the first command, and all commands of the line."""
        start = self._find_start(text)
        if start is None:
            return "", self._read_line_without_command(text)
        prefix, tail = text[:start], text[start:]
        read = self._read_commands_cached if len(tail) <= _MAX_CACHED_LENGTH else self._read_commands
        return prefix, read(tail, '"' in prefix and _opens_string(prefix))

    def _find_start(self, text: str) -> int | None:
        """Returns the index at which the first command starts, or None if the text has no command."""
        # Both drivers' names contain "river", and `str.find` is far faster than a regular expression.
        driver_hint = text.find("river")
        driver = _DRIVER.search(text, driver_hint - _LONGEST_DRIVER) if driver_hint >= 0 else None
        end = driver.start() if driver else len(text)
        # A command with a bare name may come before the driver. Most lines have none, so cheap tests go first.
        head = text[:end]
        has_flag = "-" in head and _DASHED_WORD.search(head)
        if has_flag or ("::" in head and contains_any(head, self._namespaces)):
            name = self._bare_name.search(text, 0, end)
            if name and not _is_argument(name[0], text[: name.start()]):
                return name.start()
        return end if driver else None

    def _read_line_without_command(self, text: str) -> tuple[Found, ...]:
        """Handles a line in which no command starts.

        It may be a command name with no flags, or a broken command.
        """
        if " " not in (name := text.strip()) and op_for_command(name):
            return (Found((name,)),)
        cause = diagnose_line(text)
        return (Found(error=cause),) if cause else ()

    def _read_commands(self, text: str, in_string: bool) -> tuple[Found, ...]:
        """Returns every command in a text that starts with one.

        `in_string` says that the text is inside the double quotes of a CSV cell or a JSON string.
        """
        found: list[Found] = []
        for _ in range(MAX_COMMANDS_PER_LINE):
            try:
                command, rest = self._read_first_command(text, in_string)
            except ParseError as error:
                return (*found, Found(error=str(error)))
            if command:
                found.append(command)
            start = self._find_start(rest) if rest else None
            if start is None:
                cause = diagnose_line(rest) if rest else None
                return (*found, Found(error=cause)) if cause else tuple(found)
            text, in_string = rest[start:], rest[:start].endswith('"')
        return (Found(error=f"over {MAX_COMMANDS_PER_LINE} commands on one line; put each on its own"),)

    def _read_first_command(self, text: str, in_string: bool) -> tuple[Found | None, str]:
        """Returns the command at the start of the text, and the text after it.

        The command is None if the text only mentions a driver or asks it for help.
        """
        dialect, after_string = None, ""
        if driver := _DRIVER.match(text):
            dialect, text = DRIVERS[driver[1]], text[driver.end() :]
            # If a quote follows the driver, it closes the driver's path, and the flags are outside any string.
            in_string = in_string and driver[2] != '"'
        elif (program := _PROGRAM_END.match(text)) and program[0] != program[1]:
            in_string = in_string and not program[0].endswith('"')
            text = program[1] + text[program.end() :]
        # Inside a string, the command ends at the closing quote, and its escapes must be undone.
        if in_string and (inside := _REST_OF_STRING.match(text)):
            after_string = text[inside.end() + 1 :]
            text = _STRING_ESCAPE.sub(lambda escape: _UNESCAPED[escape[0]], inside[0])
        if "," in text:
            text = self._comma_before_name.sub(";", text)
        words, rest, ended_by_shell = split_command(text, literals="::" in text)
        if dialect == "boo":
            words = without_driver_flags(words)
            # iree-boo-driver also accepts a whole command as one quoted argument.
            if len(words) == 1 and " " in words[0]:
                words = split_command(words[0], literals="::" in text).words
        if not words or "--help" in words or words[0] in ("-h", "--version"):
            return None, f"{rest};{after_string}"
        if driver and _is_prose(words):
            return None, f"{text};{after_string}"
        if rest and self._belongs_to_command(rest, ended_by_shell):
            raise ParseError(
                f"the command is interrupted at {rest.strip()[:30]!r}; remove what is not a flag"
            )
        dropped: list[str] = []
        if "$" in text or "%" in text:
            words, dropped = drop_variables(words)
        if after_string:
            rest = f"{rest};{after_string}"
        return Found(tuple(words), dialect, tuple(dropped)), rest

    def _belongs_to_command(self, rest: str, ended_by_shell: bool) -> bool:
        """Says whether the text after a command has more of its flags or values, which would be lost."""
        if _MORE_OF_THE_COMMAND.match(rest):
            return True
        return not ended_by_shell and FLAG.search(rest) is not None and self._find_start(rest) is None


def _opens_string(prefix: str) -> bool:
    """Says whether the prefix leaves a double quote open."""
    return (prefix.count('"') - prefix.count('\\"')) % 2 == 1


def _is_argument(name: str, prefix: str) -> bool:
    """Says whether a bare name is an argument of another program, as in `train --model conv -n 4`."""
    if "-" in name or "::" in name or not prefix:
        return False
    command_line = _SHELL_SEPARATOR.split(prefix)[-1]
    return bool(FLAG.search(command_line) or _FOREIGN_PROGRAM.search(command_line))


def _is_prose(words: list[str]) -> bool:
    """Says whether the words after a driver's name are a sentence about the driver, and not its arguments."""
    if op_for_command(words[0]) or "::" in words[0]:
        return False
    if len(words) == 1 and (words[0].startswith("$") or resembles_command(words[0])):
        return False
    return words[0] in ("with", "without", "using", "and") or not any(map(FLAG.match, words[:2]))
