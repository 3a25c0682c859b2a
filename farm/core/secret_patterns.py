"""This module says what counts as a secret. `farm.core.masking` hides what it finds."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_SECRET_WORDS = frozenset(
    {"AUTH", "AUTHORIZATION", "COOKIE", "CREDENTIAL", "CREDENTIALS", "CREDS", "DSN", "JWT", "KEY", "PASS"}
    | {"CRED", "LICENSE", "PAT", "PW", "PWD", "SAS", "SECRETS", "SIG", "SIGNATURE", "WEBHOOK"}
)
_SECRET_ENDINGS = ("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "ACCESSKEY", "ACCOUNTKEY")
# With one of these words, a name is about a secret, or uses the word in another sense, as SORT_KEY does.
_HARMLESS_LAST_WORDS = frozenset({"DIR", "FILE", "MODE", "NAME", "PATH", "SOCK", "TYPE", "USER", "USERNAME"})
_HARMLESS_PAIRS = re.compile(
    r"(?:^|_)(?:(?:CACHE|SORT|PROJECT|PLAN|JOB|PUBLIC|DISPATCH)_KEY|(?:PER|EOS|BOS|PAD)_TOKEN"
    r"|(?:FORWARD|BACKWARD|SINGLE|ONE|TWO|MULTI|PRE|POST|FUSION|GRAD|CUSTOM)_PASS)(?=_|$)|^PWD$|^KEY$"
)
_HARMLESS_VALUE = re.compile(r"(?i)|[\d.]{1,5}|true|false|yes|no|on|off|none|null|auto")
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{12,}")

# A value that begins with $ or a backquote refers to a secret, and does not hold one. A quote before a comma or a
# bracket closes a string of JSON or CSV, and does not open a value.
_VALUE = (
    r"""(?!['"\\]*[$`]|['"][\s,}\]])"""
    r"""(?:'(?P<single>[^'"\n]+)'|"(?P<double>[^"\n]+)"|(?P<bare>[^\s'"\\;&|<>`]{1,8000}))"""
)
# A search for a literal is many times quicker, so the name is read backwards from each equals sign.
_ASSIGNED = re.compile(rf"=(?={_VALUE})")
_REVERSED_NAME = re.compile(r"([\w-]*)([?&]?)")
_LONGEST_NAME = 80
_FLAG = re.compile(
    r"--(?P<name>(?:[a-z]+-){0,3}(?:token|password|passwd|passphrase|secret|(?:api|access|secret)[-_]?key))"
    rf"[ =](?!-){_VALUE}"
)
_USER_FLAG = re.compile(r"""-(?:(?<=\s-)u|-user)[ =]?['"]?[\w.@-]+:(?![$/])(?P<bare>[^\s'"\\]+)""")
_HEADER = re.compile(
    r"(?i:authorization: *(?:(?:bearer|basic|token) +)?|[a-z]-(?:token|key): *|bearer +(?=\S{12}))"
    r"(?!(?i:bearer|basic|token)\b)(?P<bare>[\w.~+/=-]{6,})"
)
# A password may hold a slash, but digits and a slash are a port and the start of a path.
_URL_USER = re.compile(
    r"""://(?P<user>[^\s/:@'"?]*)(?::(?!\d+[/?])(?P<password>(?>(?:(?!://)[^\s@'"])*)(?:@[^\s@/?'"]*+){0,9}))?@"""
)
_HEADER_HINTS = ("authorization:", "-token:", "-key:", "bearer ")
_GITHUB_HINTS = ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_")
_TOKEN_HINTS = (*_GITHUB_HINTS, "hf_", "glpat-", "xox", "sk-", "pypi-", "AKIA", "ASIA", "eyJ")
_WELL_KNOWN_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:hf_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|pypi-)(?=[\w-]*[A-Z0-9])"
    r"[\w-]{0,30}?[A-Za-z0-9]{20}[\w-]*|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]+)"
)


class Secret(NamedTuple):
    """A Secret is a secret's place in a text, with the name of a variable that could hold it."""

    start: int
    end: int
    name: str


def is_secret_variable(name: str, value: str) -> bool:
    """Says whether a variable holds a secret, as its name suggests. A switch, a small number or a path does not."""
    words = re.findall("[A-Z0-9]+", _HARMLESS_PAIRS.sub("_", variable_name(name)))
    if not any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words):
        return False
    is_path = value.startswith("/") and os.path.exists(value)
    return not (words[-1] in _HARMLESS_LAST_WORDS or _HARMLESS_VALUE.fullmatch(value) or is_path)


def looks_random(value: str) -> bool:
    """Says whether a value is one word with a long mix of letters and digits, as a generated token is."""
    if not re.fullmatch(r"\w[\w+=!@#%-]{9,}", value):
        return False
    return all(re.search(letters, value) for letters in ("[a-z]", "[A-Z]", "[0-9]")) or any(
        len(re.findall("[0-9]+", run)) > 1 for run in _RANDOM_RUN.findall(value)
    )


def variable_name(name: str) -> str:
    """Returns the name of a flag or a parameter, spelled as a shell's variable."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", name.removeprefix("-D"))
    return re.sub("[^A-Z0-9]+", "_", name.upper()).lstrip("_0123456789")


def find_secrets(text: str) -> Iterator[Secret]:
    """Yields the secrets that the text's own form gives away. They may overlap, and come in no order."""
    yield from _find_in_addresses(text)
    yield from _find_in_assignments(text)
    for match in _FLAG.finditer(text):
        start, end = _value_span(match)
        if is_secret_variable(match["name"], text[start:end]):
            yield Secret(start, end, variable_name(match["name"]))
    yield from (Secret(*match.span("bare"), "PASSWORD") for match in _USER_FLAG.finditer(text))
    # These two patterns are slow, and all output passes through here.
    if any(map(text.lower().__contains__, _HEADER_HINTS)):
        yield from (Secret(*match.span("bare"), "TOKEN") for match in _HEADER.finditer(text))
    if any(hint in text for hint in _TOKEN_HINTS):
        yield from (Secret(*match.span(), "TOKEN") for match in _WELL_KNOWN_TOKEN.finditer(text))


def _find_in_addresses(text: str) -> Iterator[Secret]:
    for match in _URL_USER.finditer(text):
        # Without a password, the user of a web address is a token. Elsewhere it is a name, as in ssh://git@host.
        is_web = text.endswith(("http", "https"), 0, match.start()) and not match["password"]
        if looks_random(match["user"]) or (is_web and match["user"] and match["user"][0] != "$"):
            yield Secret(*match.span("user"), "URL_USER")
        if match["password"] and match["password"][0] != "$":
            yield Secret(*match.span("password"), "URL_PASSWORD")


def _find_in_assignments(text: str) -> Iterator[Secret]:
    for match in _ASSIGNED.finditer(text):
        before = _REVERSED_NAME.match(text[max(match.start() - _LONGEST_NAME, 0) : match.start()][::-1])
        assert before
        name, is_in_query = before[1][::-1], bool(before[2])
        name = f"URL_{name}" if is_in_query else name
        # Knobs, and the arguments in a traceback, have names such as key_dtype and two_pass.
        is_certain = name.upper().replace("_", "").replace("-", "").endswith(_SECRET_ENDINGS)
        start, end = _value_span(match)
        if (is_in_query or name.isupper() or is_certain) and is_secret_variable(name, text[start:end]):
            yield Secret(start, end, variable_name(name))


def _value_span(match: re.Match[str]) -> tuple[int, int]:
    return match.span(next(group for group in ("single", "double", "bare") if match[group]))
