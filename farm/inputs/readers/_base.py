"""What a reader of an input format is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from farm.inputs.commands.finder import Finder, Found
from farm.inputs.lines import names_csv
from registry import ParseError, Signature
from registry.blas import BlasCall
from registry.dialects import check_size
from registry.ops.gemm.blas import cases_of


class Hit(NamedTuple):
    commands: tuple[Found, ...]
    calls: int = 1
    is_logged: bool = False
    """MIOpen's logger printed them."""
    in_csv: bool = False
    """Further cells may follow the last flag."""
    cases: Sequence[Signature] = ()
    """In place of commands, for a format that has none."""
    warnings: Sequence[str] = ()


class Reader:
    """Made anew for each file. A line goes to the first reader that finds something in it."""

    rank = 0
    """Lower ones are asked first."""
    marks: tuple[str, ...] = ()
    """Each line of the format holds one of these texts, so that other lines cost next to nothing."""
    start: str = ""
    """In their place, a regular expression for how each line starts."""

    def __init__(self, path: str, finder: Finder) -> None:
        self.finder, self.is_csv = finder, names_csv(path)
        self.path = path

    def read(self, text: str) -> Sequence[Hit]:
        """Nothing for a line of another format. `ParseError` rejects the line."""
        raise NotImplementedError

    @property
    def is_within(self) -> bool:
        """Whether a header has begun something whose lines lack the marks."""
        return not (self.marks or self.start)

    def note(self, text: str) -> bool | None:
        """Sees each line in which no reader found anything, such as a header. True if `is_within` changed."""


def blas_hit(call: BlasCall, calls: int = 1, warnings: Sequence[str] = ()) -> Hit:
    warned = list(warnings)
    cases = cases_of(call, warned)
    for case in cases:
        check_size(case)
    return Hit((), calls, cases=cases, warnings=warned)


@contextmanager
def entry_of(form: str) -> Iterator[None]:
    """Names the format in whatever is wrong with the entry."""
    try:
        yield
    except ParseError as error:
        raise ParseError(f"{form}: {error}") from None
    except KeyError as error:
        raise ParseError(f"{form}: the entry has no {error.args[0]}; is it cut short?") from None
