"""Reads a bnorm command."""

from registry.flags import Flag, FlagTable, boolean, natural, one_of, positive, real, steering
from registry.op import Command
from registry.ops.batchnorm.activation import ACTIVATIONS, SHORT_FLAGS
from registry.ops.batchnorm.signature import NARROW_PARAMETER_COMMANDS, BatchNorm
from registry.tensors import checked_layout

_layout = one_of("nchw", "nhwc", "ncdhw", "ndhwc")

FLAGS = FlagTable(
    Flag("n", "batchsize", 32, positive),
    Flag("c", "in_channels", 3, positive),
    Flag("D", "in_d", 0, natural),
    Flag("H", "in_h", 32, positive),
    Flag("W", "in_w", 32, positive),
    Flag("F", "forw", 0, one_of(0, 1, 2)),
    Flag("b", "back", 0, one_of(0, 1)),
    Flag("m", "mode", 0, one_of(0, 1)),
    Flag("r", "run", False, boolean),
    Flag("s", "save", False, boolean),
    Flag("L", "layout", None, lambda text: _layout(text).upper()),
    Flag("A", "alpha", 1.0, real),
    Flag("B", "beta", 0.0, real),
    Flag("I", "inverse_variance", False, boolean),
    Flag("f", "activ_mode", 0, one_of(0, *ACTIVATIONS)),
    *(Flag(short, f"activ_{name}", 1.0, real) for name, short in SHORT_FLAGS.items()),
    *steering(
        "P printconv", "~ gpubuffer_check", "& tuning_policy", "J use_hip_graph", "Q ping_pong_buffers"
    ),
)


def parse(command: Command) -> list[BatchNorm]:
    direction = {0: "bwd" if command["back"] else "fwd", 1: "fwd", 2: "infer"}[command["forw"]]
    size = tuple(command[flag] for flag in ("in_d", "in_h", "in_w") if command[flag])
    activation = command["activ_mode"]
    parameters = ACTIVATIONS[activation].parameters if activation else ()
    if command.logged:
        _warn_of_swapped_flags(command, direction)
    return [
        BatchNorm(
            direction=direction,
            dtype=command.dtype,
            batch=command["batchsize"],
            channels=command["in_channels"],
            size=size,
            layout=checked_layout(command["layout"], len(size) + 2, "--layout"),
            spatial=command["mode"] == 1 or command.dialect == "boo",  # BOO runs spatial whatever -m says
            saved=command["save"] and direction != "infer",
            running=command["run"] and direction != "bwd",
            inverse_variance=command["inverse_variance"] and command["run"] and direction == "infer",
            narrow_parameters=command.name in NARROW_PARAMETER_COMMANDS,
            alpha=command["alpha"],
            beta=command["beta"],
            activation=activation,
            activation_parameters=tuple(command[f"activ_{name}"] for name in parameters),
        )
    ]


def _warn_of_swapped_flags(command: Command, direction: str) -> None:
    """A swap shows where the line sets only the flag that its direction ignores."""
    used, ignored = ("save", "run") if direction == "bwd" else ("run", "save")
    if direction != "fwd" and command[ignored] and not command[used]:
        command.warnings.append(
            "older MIOpen logs swap -s and -r, but the line is read as the driver reads it, which computes "
            f"the statistics again; the logged call is -{used[0]} 1"
        )
