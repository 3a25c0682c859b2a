"""Values that stand for a flag while a `where` runs, and write down what it computes and asks."""

import ast
import dis
import itertools
import math
import numbers
import sys
from collections.abc import Callable, Collection, Sequence
from types import FrameType
from typing import Any, NoReturn

from farm.core.conditions.grammar import MOST_CHARACTERS
from registry.dtype_name import DtypeName
from registry.dtypes import DTYPES

_MOST_QUESTIONS = 80
_MOST_POWER, _MOST_SHIFT = 8, 62
_WHOLE_ONLY = ("//", "%", "&", "|", "^")


class Inexpressible(BaseException):
    """No condition can say what the function does. Its own `except Exception` must not catch this."""


class Path:
    """A Path is one run of the function. It gives the planned answers, and then the first answer to each question."""

    def __init__(self, planned: Sequence[int]) -> None:
        self._planned = planned
        self.answers: dict[str, int] = {}
        """A question is a test, which gets 0 for true and 1 for false, or the name of a dtype flag."""
        self.dtype_flags: set[str] = set()

    def _answer(self, question: str) -> int:
        if question not in self.answers:
            if (asked := len(self.answers)) >= _MOST_QUESTIONS:
                raise Inexpressible("it loops over a flag, or tests the flags too often")
            self.answers[question] = self._planned[asked] if asked < len(self._planned) else 0
        return self.answers[question]

    def is_true(self, test: str) -> bool:
        """Returns this path's answer to a test."""
        return self._answer(ast.unparse(ast.parse(test))) == 0

    def dtype(self, flag: str) -> DtypeName:
        """Returns the dtype that a flag has on this path."""
        self.dtype_flags.add(flag)
        return DtypeName(list(DTYPES)[self._answer(flag)])


class Symbol:
    """A Symbol is a number or a text that depends on the flags. Its `kind` is None if the type is not known."""

    __array_ufunc__ = None  # NumPy's numbers then leave an operation to this class.

    def __init__(
        self, path: Path, text: str, kind: type | None, ratio: tuple[Any, Any] | None = None
    ) -> None:
        """`ratio` holds the two whole numbers of which this is the quotient."""
        if len(text) > MOST_CHARACTERS:
            raise Inexpressible("it computes too much with the flags")
        self._path, self._text, self._kind, self._ratio = path, text, kind, ratio

    def _refuse(self, what: str) -> NoReturn:
        raise Inexpressible(what.format(ast.unparse(ast.parse(self._text))[:60]))

    def _lifted(self, value: Any) -> "Symbol | None":
        if isinstance(value, Symbol):
            return value
        if isinstance(value, str):
            return Symbol(self._path, repr(str(value)), str)
        if isinstance(value, numbers.Integral):
            return Symbol(self._path, f"({int(value)})", int)
        if isinstance(value, float) and math.isfinite(value):
            return Symbol(self._path, f"({float(value)!r})", float)
        return None

    def _compute(self, sign: str, other: Any, is_reflected: bool) -> "Symbol":
        if (lifted := self._lifted(other)) is None or str in (kinds := (self._kind, lifted._kind)):
            self._refuse(f"it applies {sign} to {{}} and something that is not a plain number")
        if float in kinds and sign in _WHOLE_ONLY:
            self._refuse(f"it applies {sign} to {{}} with a number that is not whole")
        left, right = (lifted, self) if is_reflected else (self, lifted)
        if sign in ("/", "//", "%") and not (self if is_reflected else other):
            raise ZeroDivisionError
        kind = float if sign == "/" or float in kinds else int
        ratio = (left, self if is_reflected else other) if sign == "/" and float not in kinds else None
        return Symbol(self._path, f"({left._text} {sign} {right._text})", kind, ratio)

    def _compare(self, sign: str, other: Any) -> Any:
        if type(other) is float and math.isinf(other):
            return sign in ("!=", *(("<", "<=") if other > 0 else (">", ">=")))
        if (lifted := self._lifted(other)) is None:
            if other is not None and not isinstance(other, tuple | list):
                self._refuse(f"it compares {{}} with a {type(other).__name__}")
            return NotImplemented
        kinds = {self._kind, lifted._kind} - {None}
        if str in kinds and len(kinds) > 1:
            return NotImplemented
        if kinds == {str} and isinstance(other, Symbol):
            return self._path.is_true(f"str({self._text}) {sign} str({lifted._text})")
        return self._path.is_true(f"{self._text} {sign} {lifted._text}")

    def __bool__(self) -> bool:
        return self._compare("!=", "" if self._kind is str else 0)

    def __neg__(self) -> "Symbol":
        return Symbol(self._path, f"(-{self._text})", self._kind)

    def __pos__(self) -> "Symbol":
        return self

    def __invert__(self) -> "Symbol":
        return (-self)._compute("-", 1, False)

    def __abs__(self) -> "Symbol":
        return Symbol(self._path, f"abs({self._text})", self._kind)

    def __divmod__(self, other: Any) -> tuple["Symbol", "Symbol"]:
        return self._compute("//", other, False), self._compute("%", other, False)

    def __rdivmod__(self, other: Any) -> tuple["Symbol", "Symbol"]:
        return self._compute("//", other, True), self._compute("%", other, True)

    def __pow__(self, power: Any) -> Any:
        if type(power) is not int or not 0 <= power <= _MOST_POWER:
            self._refuse("it raises {} to a power that is not a small whole number")
        return self if power == 1 else self._compute("*", self ** (power - 1), False) if power else 1

    def _shifted(self, sign: str, bits: Any) -> "Symbol":
        if type(bits) is not int or not 0 <= bits <= _MOST_SHIFT:
            self._refuse("it shifts {} by something other than a small constant")
        return self._compute(sign, 1 << bits, False)

    def __lshift__(self, bits: Any) -> "Symbol":
        return self._shifted("*", bits)

    def __rshift__(self, bits: Any) -> "Symbol":
        return self._shifted("//", bits)

    def __floor__(self) -> "Symbol":
        if self._ratio:
            return self._ratio[0] // self._ratio[1]
        return self if self._kind is int else self._refuse("it rounds {}")

    def __ceil__(self) -> "Symbol":
        return -(-self._ratio[0] // self._ratio[1]) if self._ratio else self.__floor__()

    def __hash__(self) -> int:
        """Compares this with each member of the set that it is looked up in, since a hash cannot be a symbol."""
        if (members := _members_asked_about(sys._getframe(1))) is None:
            self._refuse("it looks {} up in a set or a dict; write `in (A, B)` with a tuple")
        return next((hash(member) for member in sorted(members, key=repr) if self == member), 0)

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse(f"it uses .{name} of {{}}")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` then sees the flag's own type."""
        return self._kind or Symbol


def _members_asked_about(frame: FrameType) -> Collection[Any] | None:
    """Returns the set or dict if the frame is running `in` on a literal or a variable, and otherwise None."""
    for before, current in itertools.pairwise(dis.get_instructions(frame.f_code)):
        if current.offset == frame.f_lasti and current.opname == "CONTAINS_OP" and not current.is_jump_target:
            scopes = {
                "LOAD_GLOBAL": frame.f_globals,
                "LOAD_DEREF": frame.f_locals,
                "LOAD_FAST": frame.f_locals,
                "LOAD_FAST_BORROW": frame.f_locals,  # Python 3.14 loads most variables with this.
            }
            is_literal = before.opname == "LOAD_CONST"
            found: Any = before.argval if is_literal else scopes.get(before.opname, {}).get(before.argval)
            if type(found) in (set, frozenset, dict) and all(type(one) in (int, float, str) for one in found):
                return found
    return None


def _computing(sign: str, is_reflected: bool) -> Callable[[Symbol, Any], Symbol]:
    return lambda symbol, other: symbol._compute(sign, other, is_reflected)


def _comparing(sign: str) -> Callable[[Symbol, Any], Any]:
    return lambda symbol, other: symbol._compare(sign, other)


def _refusing(what: str) -> Callable[..., NoReturn]:
    return lambda symbol, *_: symbol._refuse(what)


for _name, _sign in {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
}.items():
    setattr(Symbol, f"__{_name}__", _computing(_sign, False))
    setattr(Symbol, f"__r{_name}__", _computing(_sign, True))
for _name, _sign in {"and": "&", "or": "|", "xor": "^"}.items():
    setattr(Symbol, f"__{_name}__", _computing(_sign, False))
    setattr(Symbol, f"__r{_name}__", _computing(_sign, True))
for _name, _sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    setattr(Symbol, f"__{_name}__", _comparing(_sign))
for _name in ("index", "int", "float", "round", "trunc", "rpow", "rlshift", "rrshift"):
    setattr(
        Symbol, f"__{_name}__", _refusing("it needs the value of {}, as int(), range() and math.log2() do")
    )
for _name in ("repr", "format", "len", "iter", "getitem", "contains"):
    setattr(Symbol, f"__{_name}__", _refusing("it reads the characters of {}"))


class DtypeSymbol:
    """A DtypeSymbol becomes each dtype in turn when the function first uses it, so it allows any use."""

    def __init__(self, path: Path, flag: str) -> None:
        self._path, self._flag = path, flag

    def __getattr__(self, name: str) -> Any:
        return getattr(self._path.dtype(self._flag), name)

    def __hash__(self) -> int:
        return self._path.dtype(self._flag).hash_in(sys._getframe(1))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` then sees a text."""
        return str


def _forwarding(method: str) -> Callable[..., Any]:
    return lambda symbol, *more: getattr(symbol._path.dtype(symbol._flag), method)(*more)


for _name in ("eq", "ne", "str", "repr", "format", "len", "iter", "getitem", "contains"):
    setattr(DtypeSymbol, f"__{_name}__", _forwarding(f"__{_name}__"))
