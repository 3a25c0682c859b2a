"""The formulas of MIOpen's activations, by mode number. They run alone or fused into a batch norm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Activation:
    """An Activation holds a function and its derivative. Both take a tensor and then the parameters."""

    parameters: tuple[str, ...]
    value: Callable[..., Any]
    slope: Callable[..., Any]
    kinks: Callable[..., tuple[float, ...]] = lambda *parameters: ()
    """Takes the parameters, and returns the inputs at which the slope jumps."""


def _power(base: Any, exponent: float) -> Any:
    return (base**exponent).where(base > 0, 0.0)


ACTIVATIONS = {
    1: Activation((), lambda y: y.sigmoid(), lambda y: y.sigmoid() * (-y).sigmoid()),
    2: Activation(
        ("alpha", "beta"), lambda y, a, b: b * (a * y).tanh(), lambda y, a, b: a * b / (a * y).cosh() ** 2
    ),
    3: Activation((), lambda y: y.relu(), lambda y: y > 0, lambda: (0.0,)),
    4: Activation((), lambda y: y.logaddexp(y.new_zeros(())), lambda y: y.sigmoid()),
    5: Activation((), lambda y: y.abs(), lambda y: y.sign(), lambda: (0.0,)),
    6: Activation(
        ("alpha", "beta", "gamma"),
        lambda y, a, b, g: _power(a + b * y, g),
        lambda y, a, b, g: b * g * _power(a + b * y, g - 1),
        lambda a, b, g: (-a / b,) if b else (),
    ),
    7: Activation(("alpha",), lambda y, a: y.clamp(0, a), lambda y, a: (y > 0) & (y < a), lambda a: (0.0, a)),
    8: Activation(
        ("alpha",),
        lambda y, a: y.where(y > 0, a * y),
        lambda y, a: y.new_ones(()).where(y > 0, a),
        lambda a: (0.0,),
    ),
    9: Activation(
        ("alpha",),
        lambda y, a: y.where(y > 0, a * y.expm1()),
        lambda y, a: (a * y.exp()).where(y <= 0, 1.0),
        lambda a: (0.0,),
    ),
    10: Activation(
        ("alpha", "beta"),
        lambda y, a, b: y.clamp(a, b),
        lambda y, a, b: (y > a) & (y < b),
        lambda a, b: (a, b),
    ),
}
