"""Spells names, values and comments so that both C99 and C++ read them as they were meant."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from farm.core.config_table import Value

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# The compiler or a standard header that the program includes may have made these into macros.
_MACROS = "EOF I INFINITY NAN NULL complex defined errno i386 linux stderr stdin stdout unix"
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS}".split())
_LONG_LONG = 2**63

TEXT, LONG, DOUBLE = "const char *", "long long ", "double "
NOT_FINITE = {"inf": "(1.0 / 0.0)", "-inf": "(-1.0 / 0.0)", "nan": "(0.0 / 0.0)"}


def is_reserved(name: str) -> bool:
    """Says whether the name cannot be that of a variable or a field."""
    return name in _RESERVED or bool(re.match("_[A-Z_]", name))


@dataclass(frozen=True)
class CType:
    """A CType is the type of a field that can hold each value of one knob or flag."""

    name: str
    needs_marker: bool
    """This is true if a number may be None, which takes a second field. For text, None is a null pointer."""

    @classmethod
    def of(cls, values: Iterable[Value], *, is_wide: bool = False) -> "CType":
        """Returns the narrowest type. Where text and numbers mix, the numbers are spelt as text."""
        listed = list(values)
        present = [value for value in listed if value is not None]
        integers = [abs(value) for value in present if type(value) is int]
        if (
            not present
            or any(isinstance(value, str) for value in present)
            or max(integers, default=0) >= _LONG_LONG
        ):
            return cls(TEXT, needs_marker=False)
        name = LONG if integers and (is_wide or max(integers) >= 2**31) else "int "
        return cls(DOUBLE if any(isinstance(value, float) for value in present) else name, None in listed)

    def literal(self, value: Value) -> str:
        """Returns the value as a constant of this type."""
        if value is None:
            return "0"
        if self.name == TEXT or isinstance(value, str):
            return quoted(str(value))
        if self.name != DOUBLE:
            return str(int(value))
        if not math.isfinite(value):
            return NOT_FINITE[str(value)]
        return repr(float(value))


def quoted(text: str) -> str:
    """Returns a string literal of the text's UTF-8. A question mark is escaped because two begin a trigraph."""
    return '"{}"'.format(
        "".join(
            chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
            for byte in text.encode(errors="surrogatepass")
        )
    )


def inside_comment(line: str) -> str:
    """Splits each pair of characters that would end a comment, open another, or begin a trigraph."""
    return re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", line)
