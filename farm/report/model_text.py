"""Puts a model's measured gain into words, for the terminal and the report."""

from farm.core.formatting import counted, duration, speed_up
from farm.core.manifest import ModelGain

_MOST_SLOWER_CASES = 5


def model_lines(gain: ModelGain) -> list[str]:
    """Returns the lines that describe the gain. The first gives the verdict."""
    if gain.speedup is None or not gain.default_us:
        return [f"{gain.name} failed with the winners, so none is kept", gain.message or ""]
    if gain.pairs:
        winners = counted(gain.winners, "winner")
        lines = [
            f"{gain.name}, as measured: {duration(gain.default_us)} -> {duration(gain.tuned_us)}, "
            f"{speed_up(gain.speedup)} ({speed_up(gain.low)} to {speed_up(gain.high)})",
            f"From {counted(gain.pairs, 'pair')} of whole calls, with and without {winners}.",
        ]
    else:
        lines = [f"{gain.name} stays at {duration(gain.default_us)}: no winner made it faster"]
    extra_us = sum(case.extra_us for case in gain.slower_cases)
    rest = gain.default_us - gain.cases_us - extra_us
    on_own_values = f", and take {duration(extra_us)} more inside the model" if extra_us else ""
    others = f"; the other {duration(rest)} is Python, dispatch and ops without a case" if rest > 0 else ""
    lines.append(f"Untuned, its cases add up to {duration(gain.cases_us)}{on_own_values}{others}.")
    lines += [
        f"{duration(case.in_model_us)} a call on the model's own values, but {duration(case.alone_us)} on farm's: "
        f"{case.command}"
        for case in gain.slower_cases[:_MOST_SLOWER_CASES]
    ]
    if gain.slower_cases:
        lines.append("On a CPU, denormal values are a common cause; try torch.set_flush_denormal(True).")
    return [*lines, f"Note: {gain.message}."] if gain.message else lines
