"""The flag --skew of the built-in problems whose cost depends on how their work is spread."""

from typing import Annotated

from registry.errors import ParseError
from registry.flags import real
from registry.tensors import Tensor

_MOST_SKEW = 8


def _read_skew(text: str) -> float:
    if not 0 <= (skew := real(text)) <= _MOST_SKEW:
        raise ParseError(f"expected 0 for an even spread, 1 for Zipf's law, or any number up to {_MOST_SKEW}")
    return skew


Skew = Annotated[float, _read_skew]
"""The item of rank r gets a share in proportion to r ** -skew."""


def shares(count: int, skew: float) -> list[float]:
    """Returns each item's share, the largest first. They add up to 1."""
    weights = [rank**-skew for rank in range(1, count + 1)]
    total = sum(weights)
    return [weight / total for weight in weights]


def skewed_split(total: int, parts: int, skew: float) -> tuple[int, ...]:
    """Splits a total into whole parts that follow the shares."""
    sizes = [int(total * share) for share in shares(parts, skew)]
    rest = total - sum(sizes)
    return tuple(size + (at < rest) for at, size in enumerate(sizes))


def skewed_picks(count: int, picks: int, skew: float) -> Tensor:
    """Returns random indices below `count` that follow the shares."""
    import torch

    ends = torch.arange(1, count + 1, dtype=torch.float64).pow_(-skew).cumsum(0)
    return torch.searchsorted(ends, torch.rand(picks, dtype=torch.float64) * ends[-1])
