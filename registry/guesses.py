"""Defines how a parser or a reader says that a case may not be the call that its line records."""

from collections.abc import Iterable

GUESSED_REMARK = " # guessed: "
"""In a list of commands, this starts the remark that keeps the guesses of a line."""


class Guess(str):
    """A Guess is a warning that also goes into the column `guessed` of each case of its line.

    Use it where the line does not record something that the case needs, or where the case stands in for the call.
    """

    __slots__ = ()

    def __new__(cls, text: str) -> "Guess":
        return super().__new__(cls, text)


def guesses_in(warnings: Iterable[str]) -> list[str]:
    """Returns those of the warnings that are guesses."""
    return [warning for warning in warnings if isinstance(warning, Guess)]


def default_taken(source: str, name: str) -> Guess:
    """Returns the guess for a product whose `source`, such as "the trace", does not give alpha or beta."""
    return Guess(f"{source} has no value for {name}, so it is taken to be {1 if name == 'alpha' else 0}")


def guessed_remark(guessed: str | None) -> str:
    """Returns the remark that follows a command with these guesses in a list. It is empty if there are none."""
    return f" {GUESSED_REMARK}{guessed}" if guessed else ""
