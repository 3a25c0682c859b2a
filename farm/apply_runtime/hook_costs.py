"""The time on the host that intercepting a call adds to it. `benchmarks/applying.py` checks these bounds."""

MISS_US = 10.0
"""This is an estimate for a call that has no winner, inside a model whose other work has cooled the caches."""
LEAST_HIT_US = 10.0
"""A GPU's winner must save this much, although the device works while the host intercepts the next call."""

# Most of the cost is the conversion of arguments to Python and back, so ops with many arguments cost more.
_HIT_US = {"convolution": 20.0, "scaled_dot_product_attention": 30.0, "convolution_backward": 60.0}
_OTHER_HIT_US = 15.0


def hit_cost_us(overload: str) -> float:
    """Returns a bound on what finding and calling a winner adds to an overload such as `mm.default`."""
    return _HIT_US.get(overload.partition(".")[0], _OTHER_HIT_US)
