"""Says how each kernel did on one case, and which is the fastest. Every table and chart of kernels goes by this."""

from dataclasses import dataclass
from typing import Any

from farm.analysis.results import PAIRED
from farm.core.status import OK
from farm.core.timers import HOST_CLOCK
from registry.implementation_record import REFERENCE
from registry.implementations import EMULATED

# A run times its kernels one after another, and one measurement cannot show how a CPU's speed moves in between.
# On a shared machine, two copies of one kernel often differ by 10%, and sometimes by 20%.
_DRIFT_OF_A_CPU = 0.25
_REPEATS_TO_SEE_DRIFT = 3
HOW_TO_CONFIRM = (
    f"A lead under {_DRIFT_OF_A_CPU:.0%} is unconfirmed, since a CPU's speed drifts from one kernel to the next. "
    f"Add --repeats {_REPEATS_TO_SEE_DRIFT}, or use farm tune."
)


@dataclass(frozen=True)
class Entry:
    """An Entry says how one kernel did on one case."""

    result: int
    """This is the number of the result in the folded table."""
    time_us: float | None
    status: str
    """This is the result's status. If it passed without a time that counts, this says why, as in `interpreted`."""
    failed: bool
    timer: str
    has_other_timer: bool
    """This is true if the case's first time has another timer than this one."""
    noise: float
    """The time is uncertain by this fraction of itself."""
    may_have_drifted: bool
    """This is true if `noise` leaves out the drift of a CPU, because the kernel was measured too few times."""
    is_wrong_elsewhere: bool
    """This is true if the kernel passed here, but gave a wrong answer for another case of the same op."""
    is_answer: bool
    """If this is true, the kernel was timed in turns with the reference, and only that gives a speed-up over it."""
    paired_speed_up: float | None

    @classmethod
    def of(cls, result: dict[str, Any], *, has_rivals: bool) -> "Entry":
        """Makes the entry of a folded result."""
        time_us, status = result["median_us"], result["status"]
        if time_us is None and status == OK:
            status = "interpreted"
        elif time_us is not None and result["implausible"]:
            time_us, status = None, "implausible"
        elif time_us is not None and has_rivals and result["implementation"] == EMULATED:
            time_us, status = None, EMULATED
        return cls(
            result=result["result"],
            time_us=time_us,
            status=status,
            failed=result["failed"],
            timer=result["timer"] or "unknown",
            has_other_timer=result["has_other_timer"],
            noise=result["noise"] or 0.0,
            may_have_drifted=result["timer"] == HOST_CLOCK and result["rows"] < _REPEATS_TO_SEE_DRIFT,
            is_wrong_elsewhere=result["is_ever_wrong"] and time_us is not None,
            is_answer=any(result[name] is not None for name in PAIRED),
            paired_speed_up=result["speedup"],
        )

    @property
    def ranked_us(self) -> float | None:
        """Returns the time if it can be ranked. A device's timer can read zero, which cannot."""
        return self.time_us if self.time_us and not self.has_other_timer else None


@dataclass(frozen=True)
class ComparedCase:
    """A ComparedCase holds the entries of one case by kernel name, in the order of the kernels."""

    key: str
    command: str
    count: int
    entries: dict[str, Entry]

    @property
    def cost_us(self) -> float:
        """Returns count x time, for the first kernel that has a time."""
        return self.count * next((entry.time_us for entry in self.entries.values() if entry.time_us), 0.0)

    @property
    def failures(self) -> int:
        """Returns how many kernels failed this case."""
        return sum(entry.failed for entry in self.entries.values())

    @property
    def ranked_times(self) -> dict[str, float]:
        """Returns the times that can be ranked, by kernel name."""
        return {name: entry.ranked_us for name, entry in self.entries.items() if entry.ranked_us}

    @property
    def eligible_times(self) -> dict[str, float]:
        """Returns the times of the kernels that may win, the fastest first.

        A kernel that is wrong on another case may not, since skipping work is an easy way to be fast. An answer ranks
        by its paired speed-up, so that the winner never contradicts the speed-ups beside it.
        """
        times = self.ranked_times
        reference_us = next((times[name] for name in times if _is_reference(name)), None)
        for name, entry in self.entries.items():
            if entry.is_wrong_elsewhere or (entry.is_answer and not entry.paired_speed_up):
                times.pop(name, None)
            elif entry.paired_speed_up and reference_us:
                times[name] = reference_us / entry.paired_speed_up
        return dict(sorted(times.items(), key=lambda item: item[1]))

    def speed_up(self, kernel: str, base: str) -> float | None:
        """Returns an answer's paired speed-up, or else the base's time over the kernel's if both can be ranked."""
        entry, base_entry = self.entries.get(kernel), self.entries.get(base)
        if entry and entry.is_answer and _is_reference(base):
            return entry.paired_speed_up
        if entry and base_entry and entry.ranked_us and base_entry.ranked_us:
            return base_entry.ranked_us / entry.ranked_us
        return None

    def fastest(self, min_effect: float) -> list[str]:
        """Returns the fastest kernel, and then those that tie with it.

        Two kernels tie if they differ by less than `min_effect`, or by less than the noise of their two times.
        """
        times = self.eligible_times
        if (best := next(iter(times), None)) is None:
            return []
        margins = {
            name: max(min_effect, self.entries[best].noise + self.entries[name].noise) for name in times
        }
        return [name for name in times if name == best or times[name] < times[best] * (1 + margins[name])]

    def leader(self, min_effect: float) -> str | None:
        """Returns the kernel that is clearly faster than every other, if there is one."""
        fastest = self.fastest(min_effect)
        is_ahead = len(fastest) == 1 and len(self.eligible_times) > 1
        return fastest[0] if is_ahead and not self.has_unconfirmed_lead(min_effect) else None

    def has_unconfirmed_lead(self, min_effect: float) -> bool:
        """Says whether one kernel is ahead, but by so little that the machine's drift may be the cause."""
        if len(self.fastest(min_effect)) != 1:
            return False
        times = self.eligible_times
        best, *others = times

        def is_in_doubt(name: str) -> bool:
            # An answer's place among the others comes from its turns with the reference.
            were_in_turns = all(self.entries[one].is_answer or _is_reference(one) for one in (best, name))
            may_have_drifted = self.entries[best].may_have_drifted or self.entries[name].may_have_drifted
            return (
                may_have_drifted and not were_in_turns and times[name] < times[best] * (1 + _DRIFT_OF_A_CPU)
            )

        return any(map(is_in_doubt, others))

    def winner_text(self, min_effect: float) -> str:
        """Returns what the column `fastest` says, in the terminal and on the page."""
        fastest = self.fastest(min_effect)
        if len(fastest) > 1:
            times = self.eligible_times
            word = "tie" if times[fastest[-1]] < times[fastest[0]] * (1 + min_effect) else "within noise"
            return f"{word}: {', '.join(fastest) if len(fastest) <= 3 else f'{len(fastest)} kernels'}"
        if self.has_unconfirmed_lead(min_effect):
            return f"unconfirmed: {fastest[0]}"
        if not fastest or any(
            entry.has_other_timer and not entry.is_answer for entry in self.entries.values()
        ):
            return f"{fastest[0]}, of one timer" if self.leader(min_effect) else "-"
        return fastest[0] if self.leader(min_effect) else f"only {fastest[0]}"


def _is_reference(kernel: str) -> bool:
    return kernel in (REFERENCE, f"eager/{REFERENCE}")
