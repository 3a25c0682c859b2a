"""The values from which each input is drawn, so that the op is defined and its branches are all taken."""

import re
from collections.abc import Sequence

from registry.ops.aten.families import Arguments
from registry.ops.aten.notation import Operand

Range = tuple[float, float]

_POSITIVE = (0.5, 2.0)
_PROBABILITY = (0.05, 0.95)

# Op names, argument names and range. The first row that matches counts.
_RANGES = (
    (r".*", r"running_var|total_weight|pos_weight", _POSITIVE),
    (r"log(2|10|1p)?|special_log1p|r?sqrt|reciprocal|(di|poly|l)gamma|igammac?", r".*", _POSITIVE),
    (r"(float_)?pow(er)?", r"self", _POSITIVE),
    (r"div|(true_|floor_)?divide|remainder|fmod|(special_)?xlog1?py|xlogy", r"other", _POSITIVE),
    (r"addcdiv", r"tensor2", _POSITIVE),
    (r"(a|arc)cosh", r".*", (1.5, 4.0)),
    (r"mvlgamma", r".*", (16.0, 32.0)),
    (r"(a|arc)(sin|cos|tanh)|(special_)?erfinv", r".*", (-0.9, 0.9)),
    (r"(special_)?logit(_backward)?|binary_cross_entropy(_backward)?", r"self", _PROBABILITY),
    (r"(binary_)?cross_entropy.*", r"target", _PROBABILITY),
    (r"(binary_)?cross_entropy.*|nll_loss.*", r"weight", _POSITIVE),
    (r"sigmoid_backward", r"output", _PROBABILITY),
    (r"special_(?!expit|erf|exp|ndtr$|sinc).*", r".*", _PROBABILITY),
    (r"(cum)?prod", r".*", (0.98, 1.02)),
    (r"relu6|hard(tanh|swish|sigmoid)(_backward)?", r"self", (-8.0, 8.0)),
    (r"(gelu|silu|mish|softplus|sigmoid|tanh)(_backward)?|_?(log_|safe_)?softmax", r"self", (-4.0, 4.0)),
    (r"floor|ceil|round|trunc|fix|frac|_to_copy", r"self", (-4.0, 4.0)),
    # Around zero, a mean that is skipped, or summed in 16 bits, would pass.
    (r"(native_)?(layer|batch|group|instance)_norm", r"input", (-0.5, 1.5)),
    (r".*attention.*", r"query|key", (-1.5, 1.5)),
)
_INTEGER_RANGES = (
    (r"div|(true_|floor_)?divide|remainder|fmod", r"other", (1, 8)),
    (r".*shift.*|pow|ldexp", r".*", (0, 3)),
    (r"(cum)?prod", r".*", (-1, 1)),
)


def value_range(op: str, name: str, tensor: Operand, arguments: Arguments) -> Range:
    """Returns the range from which an op's input is drawn."""
    if tensor.floating:
        low, high = _look_up(_RANGES, op, name) or (-1.0, 1.0)
        # Converting a negative number to an unsigned type is undefined.
        return (0.0 if arguments.get("dtype") == 0 else low), high
    if (count := _choices(op, name, arguments)) is not None:
        return 0, count - 1
    if found := _look_up(_INTEGER_RANGES, op, name):
        return found
    if _look_up(_RANGES, op, name):
        return 1, 4
    return (0 if tensor.dtype == "uint8" else -8), 8


def _look_up(table: Sequence[tuple[str, str, Range]], op: str, name: str) -> Range | None:
    matches = (values for ops, names, values in table if re.fullmatch(ops, op) and re.fullmatch(names, name))
    return next(matches, None)


def _choices(op: str, name: str, arguments: Arguments) -> int | None:
    """Returns how many positions an index input may point at, or None if the input is not an index."""
    if name == "indices" and op.startswith("embedding"):
        return arguments["num_weights"] if "num_weights" in arguments else arguments["weight"].shape[0]
    if name == "index":
        shape = arguments["self"].shape
        return shape[arguments["dim"]] if shape else 1
    if name == "target" and op.startswith(("nll_loss", "cross_entropy")):
        return arguments["self"].shape[:2][-1]
    return None
