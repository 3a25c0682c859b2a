"""The record that says what an op is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from registry.blas import BlasCall
from registry.dtypes import BY_SUFFIX
from registry.flags import FlagTable
from registry.signature import Signature
from registry.slices import Slices


@dataclass(slots=True)
class Command:
    """One command, as an op's `parse` hook receives it. `command["name"]` is a flag's value or default."""

    name: str
    dtype: str
    _dialect: str
    logged: bool
    """MIOpen's logger printed the line. It leaves out some flags that the driver would fill in."""
    tokens: Sequence[str]
    """Everything after the name."""
    given: Mapping[str, Any]
    defaults: Mapping[str, Any]
    warnings: list[str] = field(default_factory=list)
    """For the user: the line parses, but may not mean what they think."""
    asked_dialect: bool = False
    """Until the op asks, both dialects read the line alike, and nobody need parse it twice to find out."""

    @property
    def dialect(self) -> str:
        """`miopen` or `boo`: whose reading applies where the two differ."""
        self.asked_dialect = True
        return self._dialect

    def __getitem__(self, flag: str) -> Any:
        return self.given[flag] if flag in self.given else self.defaults[flag]


@dataclass(frozen=True)
class AtenCall:
    """Where a case's tensors stand in the ATen call that it does the work of, or a part of it."""

    overload: str
    """Such as `convolution.default`."""
    inputs: tuple[int, ...]
    """The position of each input among the call's arguments."""
    outputs: tuple[int, ...]
    """The position of each output among the call's results."""


@dataclass(frozen=True)
class Canonical:
    """The one case that stands for all that do the same work on the same memory. It has one output."""

    problem: Signature
    inputs: tuple[int, ...]
    """For each input of the problem, its position among those of the case that was asked about."""


@dataclass(frozen=True, kw_only=True)
class Op:
    """A module under `registry/ops/` exposes one of these as `OP`.

    Shared code never asks for an op's name: an optional hook that is present is the capability.
    Hooks import torch when they are called, never when the module loads.
    """

    name: str
    """A name ending in `::` claims a namespace, whose signatures carry their own names (`aten::mm`)."""
    summary: str
    commands: Mapping[str, str]
    """Each exact command name, with the dtype of the main input."""
    directions: tuple[str, ...]
    flags: FlagTable | None
    """None where `parse` reads `Command.tokens` itself."""
    parse: Callable[[Command], Sequence[Signature]]
    """One signature per direction. Raises `ParseError`, and nothing else."""
    reference: Callable[..., Any]
    """`(signature, *inputs)` to the outputs. Floating inputs are float64 copies; layout is ignored."""
    examples: tuple[str, ...]
    """Small commands that cover the op's modes. The contract tests parse, run and check each."""

    gives_way: bool = False
    """A plugin may take this name, as it could before the op was built in."""

    prepare: Callable[..., None] | None = None
    """`(signature, *inputs)`: makes random inputs valid in place, such as the statistics a forward saved."""
    draw: Callable[..., Sequence[Any]] | None = None
    """`(signature, seed, device)` to the inputs, in place of uniform random ones."""
    native: Callable[..., Any] | None = None
    """`reference` in the case's own dtypes. Its error then sets the limits, in place of the outputs' specs."""
    stated_limits: Callable[..., tuple[float, float] | None] | None = None
    """With `native`: `(signature, output)` to limits on the RMS and the worst error that replace those."""
    settle_ties: Callable[..., Any] | None = None
    """`(signature, inputs, outputs, expected)` to `expected`, adopting choices that are equally right."""
    slices: Callable[[Any], Slices | None] | None = None
    """`(signature)` to an axis along which the case is linear, if it has one."""
    shrink: Callable[[Any, int], Signature] | None = None
    """`(signature, max_batch)` to the same problem with at most that batch."""
    scratch_bytes: Callable[[Any], int] | None = None
    """`(signature)` to the temporaries of the reference, where they outgrow the op's own tensors."""
    from_aten: Callable[[str, Mapping[str, Any]], Sequence[Signature]] | None = None
    """`(name, arguments)` of a valid ATen call to this op's cases that do the same work, or to none.

    The name is like `aten::conv2d`. Arguments go by their names in the schema, tensors as `TensorSpec`s.
    """
    from_calls: Mapping[str, Callable[[Sequence[Any]], Signature]] = field(default_factory=dict)
    """By a call's name, from its arguments in order to this op's case, for calls that have no aten:: case."""
    from_blas: Callable[[BlasCall], Sequence[Signature]] | None = None
    """`(call)` from any BLAS client or log to this op's cases for it, or to none. It is asked before gemm is.

    It may raise `ParseError` for a call that is of its kind but that it cannot run.
    """
    to_aten: Callable[[Any], AtenCall | None] | None = None
    """`(signature)` to the call in which `farm.apply` can put the case's winner, if there is one."""
    canonical: Callable[[Any], Canonical | None] | None = None
    """`(signature)` to its problem, if other cases do the same work. They then share candidates and winners."""
    restate: Callable[[Signature], Sequence[Signature]] | None = None
    """`(problem)`, as any op's `canonical` gives it, to this op's cases for it."""

    @property
    def traits(self) -> tuple[str, ...]:
        """The optional hooks that this op has."""
        hooks = ("prepare", "settle_ties", "slices", "shrink", "scratch_bytes", "from_aten", "to_aten")
        return tuple(hook for hook in hooks if getattr(self, hook) is not None)


def with_suffixes(base: str, *suffixes: str) -> dict[str, str]:
    """The command names of an op: `base` for float32, and `base` with each dtype suffix."""
    return {base: "float32"} | {base + suffix: BY_SUFFIX[suffix] for suffix in suffixes}


def command_name(commands: Mapping[str, str], dtype: str) -> str:
    """The first command name for a dtype, which is the one that canonical lines use."""
    return next(name for name, its_dtype in commands.items() if its_dtype == dtype)
