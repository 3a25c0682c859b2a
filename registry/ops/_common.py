"""Small pieces that several ops share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from registry.flags import Flag, one_of, positive
from registry.guesses import Guess
from registry.op import Command, command_name
from registry.signature import Signature
from registry.tensors import Shape, Tensor, dense_strides

Case = TypeVar("Case", bound=Signature)

BOTH_DIRECTIONS = Flag("F", "forw", 0, one_of(0, 1, 2, 3))
FORWARD_ONLY = Flag("F", "forw", 1, one_of(0, 1))
FORW = {"fwd": "-F 1", "bwd": "-F 2"}


def directions(command: Command) -> tuple[str, ...]:
    """Returns the directions that the command's `-F` asks for."""
    return {1: ("fwd",), 2: ("bwd",)}.get(command["forw"], ("fwd", "bwd"))


def note_unlogged_bfloat16(command: Command) -> None:
    """Marks a logged float32 line of an op whose bfloat16 calls MIOpen logs under the same name."""
    if command.logged and command.dtype == "float32":
        command.warnings.append(
            Guess(f"MIOpen logs bfloat16 {command.name} as it logs float32, which is assumed")
        )


def nchw_flags(batch: int = 100) -> tuple[Flag, ...]:
    """Returns the flags `-n`, `-c`, `-H` and `-W`, with the driver's defaults."""
    return (
        Flag("n", "batchsize", batch, positive),
        Flag("c", "in_channels", 3, positive),
        Flag("H", "in_h", 32, positive),
        Flag("W", "in_w", 32, positive),
    )


def nchw_shape(command: Command) -> Shape:
    """Returns the shape that the flags of `nchw_flags` give."""
    return (command["batchsize"], command["in_channels"], command["in_h"], command["in_w"])


def nchw_cases(signature_type: type[Case], command: Command, **fields: Any) -> list[Case]:
    """Returns one case for every direction that the command asks for."""
    fields |= {"dtype": command.dtype, "shape": nchw_shape(command)}
    return [signature_type(direction=direction, **fields) for direction in directions(command)]


def nchw_command(commands: Mapping[str, str], dtype: str, shape: Shape) -> str:
    """Returns the start of a canonical line: the driver, the command name and the shape."""
    n, c, h, w = shape
    return f"MIOpenDriver {command_name(commands, dtype)} -n {n} -c {c} -H {h} -W {w}"


def shrink_first_dimension(signature: Any, max_batch: int) -> Any:
    """Returns the signature with its first dimension limited to `max_batch`."""
    return replace(signature, shape=(min(signature.shape[0], max_batch), *signature.shape[1:]))


def stated_strides(shape: Shape, strides: Shape) -> Shape:
    """Returns strides as a signature holds them: one spelling per layout, and empty for a contiguous tensor."""
    axes = list(zip(shape, strides, dense_strides(shape), strict=True))
    if all(size == 1 or stride == dense for size, stride, dense in axes):
        return ()
    return tuple(1 if size == 1 else stride for size, stride, _ in axes)


def scaled(tensor: Tensor, factor: float) -> Tensor:
    """Multiplies a tensor by a factor. It launches no kernel if the factor is 1."""
    return tensor if factor == 1 else tensor * factor


def blend(result: Tensor, alpha: float, beta: float, old: Tensor | None) -> Tensor:
    """Computes `alpha * result + beta * old` in the memory of `result`, and skips the steps that change nothing."""
    result = result if alpha == 1 else result.mul_(alpha)
    return result if old is None else result.add_(old, alpha=beta)


def generator_from(drawn: Tensor) -> Any:
    """Returns a `torch.Generator` for a `prepare` hook. An input seeds it, so it follows the run's seed."""
    import torch

    seed = hash(tuple(drawn.flatten()[:16].tolist())) % 2**63
    return torch.Generator(drawn.device).manual_seed(seed)


def cpu_int8_product(a: Tensor, b: Tensor) -> Tensor:
    """Multiplies int8 matrices on a CPU.

    It avoids PyTorch's kernel if a dimension has size 1, because that kernel then misreads the stride and
    returns garbage.
    """
    import torch

    return a.int() @ b.int() if 1 in (*a.shape, *b.shape) else torch._int_mm(a, b)
