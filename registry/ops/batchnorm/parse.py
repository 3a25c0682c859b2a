"""Makes batch norm cases from a bnorm command or an ATen call."""

from collections.abc import Mapping
from typing import Any

from registry.dtypes import COMMON_FLOATS
from registry.flags import Flag, FlagTable, boolean, natural, one_of, positive, real, steering
from registry.guesses import Guess
from registry.op import Command
from registry.ops._activations import ACTIVATIONS
from registry.ops.batchnorm.signature import NARROW_PARAMETER_COMMANDS, SHORT_FLAGS, BatchNorm
from registry.tensors import checked_layout, logical_layout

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
    *steering("P printconv", "~ gpubuffer_check", "& tuning_policy", "J use_hip_graph"),
    *steering("Q ping_pong_buffers"),
)
VENDOR_GRADIENTS = ("aten::cudnn_batch_norm_backward", "aten::miopen_batch_norm_backward")


def parse(command: Command) -> list[BatchNorm]:
    """Returns the case of a `bnorm` command."""
    direction = {0: "bwd" if command["back"] else "fwd", 1: "fwd", 2: "infer"}[command["forw"]]
    size = tuple(command[flag] for flag in ("in_d", "in_h", "in_w") if command[flag])
    activation = command["activ_mode"]
    parameters = ACTIVATIONS[activation].parameters if activation else ()
    saved, running = _as_called(command, direction) if command.logged else (command["save"], command["run"])
    norm = BatchNorm(
        direction=direction,
        dtype=command.dtype,
        batch=command["batchsize"],
        channels=command["in_channels"],
        size=size,
        layout=checked_layout(command["layout"], len(size) + 2, "--layout"),
        spatial=command["mode"] == 1 or command.dialect == "boo",  # BOO runs spatial whatever -m says
        saved=saved and direction != "infer",
        running=running and direction != "bwd",
        inverse_variance=command["inverse_variance"] and running and direction == "infer",
        narrow_parameters=command.name in NARROW_PARAMETER_COMMANDS,
        alpha=command["alpha"],
        beta=command["beta"],
        activation=activation,
        activation_parameters=tuple(command[f"activ_{name}"] for name in parameters),
    )
    return [norm]


def _as_called(command: Command, direction: str) -> tuple[bool, bool]:
    """Returns `-s` and `-r` of the call that a logged line records. Older versions of MIOpen swap the two."""
    saved, running = command["save"], command["run"]
    if direction != "fwd":
        # These directions take only one kind of statistics, so either flag means that kind.
        return saved or running, saved or running
    # The versions that print -I do not swap the flags.
    if saved != running and "inverse_variance" not in command.given:
        command.warnings.append(Guess("older MIOpen logs swap -s and -r; they are taken as they are written"))
    return saved, running


def from_aten(name: str, arguments: Mapping[str, Any]) -> list[BatchNorm]:
    """Maps a vendor's gradient to a `bnorm` case, which runs the same kernel on a GPU and ATen's on a CPU."""
    if name not in VENDOR_GRADIENTS:
        return []
    x, weight = arguments["input"], arguments["weight"]
    if len(x.shape) not in (3, 4, 5) or x.dtype not in COMMON_FLOATS:
        return []
    plain = logical_layout(len(x.shape))
    layouts = (plain,) if len(x.shape) == 3 else (plain, f"N{plain[2:]}C")
    fitting = [layout for layout in layouts if x.has_layout(layout)]
    if not fitting:
        return []
    size = (*x.shape[2:], 1) if len(x.shape) == 3 else x.shape[2:]  # Torch pads it so for the vendors.
    case = BatchNorm(
        direction="bwd",
        dtype=x.dtype,
        batch=x.shape[0],
        channels=x.shape[1],
        size=size,
        layout="NCHW" if len(x.shape) == 3 else fitting[0],
        spatial=True,
        saved=True,
        narrow_parameters=weight is not None and weight.dtype != "float32",
    )
    return [case]
