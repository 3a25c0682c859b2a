"""This module masks secrets in all text that farm prints or stores.

`mask` does it, at the places where text leaves farm: the terminal's streams, the log, `FarmError`, a run's manifest
and rows, a comparison, and a build's log. Reports, summaries and the gate's history are made from those.

A secret becomes a placeholder such as `{secret:HF_TOKEN:3fa9}`. Its digest tells two values apart, so masked
settings can still be compared. It is so short that very many passwords share it.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeVar, cast
from urllib.parse import quote, unquote

from farm.core.secret_patterns import Secret, find_secrets, is_secret_variable, looks_random, variable_name
from farm.core.settings import Settings

Value = TypeVar("Value")

_PLACEHOLDER = re.compile(r"\{secret:(\w+):([0-9a-f]{4})\}")
_SHORTEST_SEARCHED = 6  # A shorter value would be found in harmless text too.
_SHORTEST_PART = 12
_SHORTEST_LINE = 16


class _KnownSecrets:
    """A _KnownSecrets holds the secret values that this process has met, so that they are found in any text."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self._variable_count = -1

    def add(self, name: str, value: str) -> None:
        """Adds a value, also in the forms that it takes in a URL, in a `repr` and line by line."""
        lines = [line for line in value.splitlines() if len(line) >= _SHORTEST_LINE]
        forms = {value, unquote(value), quote(os.fsencode(value), safe=""), repr(value)[1:-1], *lines}
        if len(value) >= _SHORTEST_SEARCHED and not _PLACEHOLDER.search(value):
            self.names = self.names | dict.fromkeys(forms, name)  # Another thread may be reading the old one.

    def add_found(self, text: str) -> None:
        """Adds the secrets that the text's form gives away."""
        for start, end, name in find_secrets(text):
            self.add(name, text[start:end])

    def add_environment(self) -> None:
        """Adds the secrets of this process's environment."""
        variables = sorted(os.environ.items())
        for name, value in variables:
            self.add_found(value)
            if is_secret_variable(name, value):
                self.add(variable_name(name), value)
        self._variable_count = len(variables)

    def find(self, text: str) -> list[Secret]:
        """Returns the places of the known values in the text."""
        if len(os.environ) != self._variable_count:
            self.add_environment()
        return [
            Secret(start, end, name)
            for value, name in self.names.items()
            for start, end in _places_of(value, text)
        ]


_known = _KnownSecrets()


def mask(text: str) -> str:
    """Returns the text with a placeholder for each secret. Masking it again changes nothing."""
    known = _known.find(text)
    if not (found := [*known, *find_secrets(text)]):
        return text
    placeholders = [match.span() for match in _PLACEHOLDER.finditer(text)]
    parts, done = [], 0
    for start, end, name in sorted(found, key=lambda secret: (secret.start, -secret.end)):
        if end > done and not any(start < right and left < end for left, right in placeholders):
            parts += [text[done:start], _placeholder(name, text[max(start, done) : end])]
            done = end
    return "".join([*parts, text[done:]])


def mask_variable(name: str, value: str) -> str:
    """Returns the value of a variable that the user has set for a run, masked whole if it is a secret."""
    is_secret = is_secret_variable(name, value) or looks_random(value)
    return _placeholder(variable_name(name), value) if is_secret and "{secret:" not in value else mask(value)


def masked(value: Value) -> Value:
    """Returns a copy of a record or a collection, in which all text is masked."""
    return cast(Value, _masked(value))


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        # A word of --base or --new is one assignment, even if its value has spaces or quotes.
        variable = re.fullmatch(r"(?s)env\.(\w+)=((?:(?! [\w.]+=).)*)", value)
        return f"env.{variable[1]}={mask_variable(*variable.groups())}" if variable else mask(value)
    if type(value) in (list, tuple):
        return type(value)(map(_masked, value))
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{name: _masked(getattr(value, name)) for name in names})
    return value


@contextlib.contextmanager
def masked_log(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yields a file for a program's output, which is written to `path` with its secrets masked when the block ends.

    The file has no name until then, so even a kill leaves no secret behind.
    """
    with (
        tempfile.TemporaryFile(dir=os.path.dirname(path)) as output,
        open(path, "w", encoding="utf-8") as log,
    ):
        try:
            yield output
        finally:
            output.seek(0)
            log.writelines(mask(line.decode(errors="replace")) for line in output)


def remember_secrets(settings: Settings) -> None:
    """Notes the secrets of the settings and the environment, so that they are masked wherever they turn up."""
    _known.add_environment()
    for text in (settings.results, settings.address, settings.repo, settings.build):
        _known.add_found(text or "")
    for word in (*settings.base, *settings.new):
        key, _, value = word.partition("=")
        _known.add_found(value)
        if key.startswith("env.") and (is_secret_variable(key[4:], value) or looks_random(value)):
            _known.add(variable_name(key[4:]), value)


def forget_secrets() -> None:
    """Forgets the values that were noted, which keeps one test's secrets out of the next test."""
    global _known
    _known = _KnownSecrets()


def shell_command(words: Iterable[str]) -> str:
    """Returns the words as a shell command, which reads each secret from a variable such as "$HF_TOKEN"."""
    variables: dict[tuple[str, str], str] = {}

    def refer_to(name: str, digest: str) -> str:
        if (name, digest) not in variables:
            namesakes = sum(name == other for other, _ in variables)
            unused_name = f"{name}_{namesakes + 1}" if namesakes else name
            variables[name, digest] = _variable_holding(name, digest) or unused_name
        return f'"${variables[name, digest]}"'

    def quote_word(word: str) -> str:
        first, *rest = _PLACEHOLDER.split(masked(word))
        text = shlex.quote(first) if first or not rest else ""
        for name, digest, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            text += refer_to(name, digest) + (shlex.quote(after) if after else "")
        return text

    return " ".join(map(quote_word, words))


def _variable_holding(name: str, digest: str) -> str | None:
    """Returns a variable of the environment that holds a placeholder's secret, or None."""
    values = {value for value, known in _known.names.items() if known == name and _digest(value) == digest}
    holders = sorted(key for key, value in os.environ.items() if value in values and key.isidentifier())
    return name if name in holders else next(iter(holders), None)


def _places_of(value: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields where the value is in the text, and where a part of it is, because a long message was cut."""
    if value in text:
        # A password such as "testing" may also be a part of a harmless name or path.
        is_plain_word = len(value) < _SHORTEST_LINE and (value.isalpha() or value.isdigit())
        pattern = rf"(?<![\w/.-]){value}(?![\w/-]|\.\w)" if is_plain_word else re.escape(value)
        yield from (match.span() for match in re.finditer(pattern, text))
    head, tail = value[:_SHORTEST_PART], value[-_SHORTEST_PART:]
    if len(value) > _SHORTEST_PART and (head in text or tail in text) and looks_random(value):
        for match in re.finditer(re.escape(head), text):
            start = match.start()
            yield start, start + _common_length(value, text[start : start + len(value)])
        for match in re.finditer(re.escape(tail), text):
            before = text[max(match.end() - len(value), 0) : match.end()]
            yield match.end() - _common_length(value[::-1], before[::-1]), match.end()


def _common_length(first: str, second: str) -> int:
    """Returns the length of the start that two texts share."""
    shorter = min(len(first), len(second))
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def _placeholder(name: str, value: str) -> str:
    return f"{{secret:{name}:{_digest(value)}}}"


@functools.lru_cache(maxsize=1024)
def _digest(value: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="backslashreplace"), b"farm", 10_000)[:2].hex()
