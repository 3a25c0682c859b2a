"""A small summary of a kernel's answer, by which two versions of an op without a reference are compared."""

import json
import math
from dataclasses import asdict, dataclass

# A part's difference is measured in its own allowance. Two honest roundings differ by about a quarter of that.
_MOST_ON_AVERAGE, _MOST_IN_ONE_PART = 1.5, 4.0


@dataclass(frozen=True)
class Answer:
    """An Answer holds randomly weighted sums of the parts of each output, for fixed input values."""

    inputs: str
    """This is a digest of the input values."""
    options: str
    """These are the settings that loosen the limits."""
    forms: list[str]
    """For each output, this gives its dtype and shape."""
    sums: list[list[float]]
    """Each list has one sum for each part of an output."""
    allowances: list[list[float]]
    """An error of the size of the RMS limit typically moves each sum by this much."""

    def as_column(self) -> str:
        """Returns the value of the column `answer`."""
        return json.dumps(asdict(self), separators=(",", ":"))


def are_comparable(base: str, new: str) -> bool:
    """Says whether two values of the column `answer` are both present, and are for the same inputs."""
    return bool(base and new) and json.loads(base)["inputs"] == json.loads(new)["inputs"]


def disagreement(base: str, new: str) -> str | None:
    """Returns how the new answer differs from the base's, or None if it is within the limits.

    The base's limits apply, so that a less exact kernel cannot excuse itself. Only a setting can loosen them.
    """
    old, now = Answer(**json.loads(base)), Answer(**json.loads(new))
    if old.forms != now.forms:
        return f"the answer was {', '.join(old.forms)} and is now {', '.join(now.forms)}"
    for before, after, allowed, own in zip(old.sums, now.sums, old.allowances, now.allowances, strict=True):
        if old.options != now.options:
            allowed = list(map(max, allowed, own))
        shares = [
            abs(first - second) / max(allowance, math.ulp(0.0))
            for first, second, allowance in zip(before, after, allowed, strict=True)
        ]
        if max(shares, default=0.0) > _MOST_IN_ONE_PART or math.hypot(*shares) > _MOST_ON_AVERAGE * math.sqrt(
            len(shares)
        ):
            return "the answer differs from the base's by more than rounding"
    return None
