"""Formats numbers and commands for people to read."""

_DURATION_UNITS = ((1e6, "s"), (1e3, "ms"), (1.0, "us"))


def duration(microseconds: float | None) -> str:
    """Formats a time in s, ms or us, whichever suits its size."""
    if microseconds is None:
        return "-"
    scale, unit = next(
        ((scale, unit) for scale, unit in _DURATION_UNITS if abs(microseconds) >= scale), _DURATION_UNITS[-1]
    )
    return f"{three_digits(microseconds / scale)} {unit}"


def three_digits(value: float | None) -> str:
    """Formats a number with two decimals below 10, one below 100, and none from there on."""
    if value is None:
        return "-"
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def speed_up(ratio: float | None) -> str:
    """Formats a ratio, as in `1.25x`."""
    if ratio is None:
        return "-"
    return f"{ratio:.2g}x" if ratio < 0.1 else f"{three_digits(ratio)}x"


def clock(seconds: float) -> str:
    """Formats seconds as M:SS or H:MM:SS."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def counted(number: int, noun: str) -> str:
    """Formats a number with its noun, as in `1 case` and `2 cases`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_command(command: str) -> str:
    """Removes `MIOpenDriver` from the start of a command, since that is the default driver."""
    return command.removeprefix("MIOpenDriver ")


def first_line(message: str | None) -> str:
    """Returns the first line of a message, or an empty text if there is no message."""
    return (message or "").partition("\n")[0]
