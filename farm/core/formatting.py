"""Numbers and commands as people read them."""

_DURATION_UNITS = ((1e6, "s"), (1e3, "ms"), (1.0, "us"))


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    scale, unit = next(
        (each for each in _DURATION_UNITS if abs(microseconds) >= each[0]), _DURATION_UNITS[-1]
    )
    return f"{three_digits(microseconds / scale)} {unit}"


def three_digits(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def speed_up(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.2g}x" if ratio < 0.1 else f"{three_digits(ratio)}x"


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_command(command: str) -> str:
    """Without the prefix that is the default anyway."""
    return command.removeprefix("MIOpenDriver ")


def first_line(message: str | None) -> str:
    return (message or "").partition("\n")[0]
