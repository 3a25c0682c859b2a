"""Registers the implementations of each op and target, and selects the one that runs a case."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from registry.catalog import add_op, op_named, temporary_ops
from registry.errors import RegistryError, Unsupported, suggestion
from registry.identity import adapted, twins
from registry.implementation_record import Config, Implementation, Narrowing, Space, is_built_in_builder
from registry.op import Op
from registry.signature import Signature
from registry.target import TARGET_KINDS, Target
from registry.where import Where

BUILT_IN_LEVEL = 10
PLUGIN_LEVEL = 20
TRITON = "triton."
"""A knob with this prefix belongs to an autotuned Triton kernel. Such a knob never reaches a builder."""
EMULATED = "emulated"
"""An implementation with this name only imitates a format, so its time is not the hardware's."""

Builder = TypeVar("Builder", bound=Callable[..., Any])


_table: dict[str, list[Implementation]] = {}
_on_request: list[Callable[[], Iterable[Implementation]]] = []
custom_references: dict[str, Any] = {}
"""This maps the name of a `torch.library` op to the problem that it implements."""


def implementation(
    op: str,
    *,
    name: str,
    target: str = "any",
    level: int = PLUGIN_LEVEL,
    space: Space | None = None,
    where: Callable[..., Any] | None = None,
    narrow: Narrowing | None = None,
    drop_in: bool = False,
    override: bool = False,
) -> Callable[[Builder], Builder]:
    """Registers `builder(signature, target, **config)`, which returns a function of torch tensors.

    `target` is `any`, a kind (`cpu`, `cuda`, `rocm`) or one architecture (`rocm:gfx942`). The highest
    level is preferred, and within a level the first registered. `override=True` replaces an earlier
    implementation of the same op and target that has this name or level.
    The first value of each knob in `space` is its default. A knob such as `triton.num_warps` is not passed on: it
    adds values to the configs of the autotuned Triton kernels that the function launches.

    `where` takes any of the knobs and of the case's flags by name, and says whether that config may run on that
    case. The default is then the first config that it allows.

    `narrow(signature, target)` gives the values that suit a case, for the knobs where not all do, or None to
    decline the case. A `drop_in` is never the default: `farm tune` tries it against the default, in eager only.
    """
    what = f"implementation {name} of {op} for target {target}"
    kinds = ("any", *TARGET_KINDS)
    if target != "any" and target.partition(":")[0] not in TARGET_KINDS:
        raise RegistryError(f"{what}: the target is one of {', '.join(kinds)}{suggestion(target, kinds)}")
    if name == "all":
        raise RegistryError(f"{what}: the name is reserved by --implementation all")
    if not isinstance(level, int):
        raise RegistryError(f"{what}: the level is a whole number")
    knobs = {knob: _knob_values(what, knob, values) for knob, values in (space or {}).items()}
    wider = {knob: knobs.pop(knob) for knob in list(knobs) if knob.startswith(TRITON)}
    allowed = None if where is None else Where.of(where, f"implementation {name} of {op}", knobs)

    def register(builder: Builder) -> Builder:
        # A built-in registers while the scan is still importing its op.
        if not is_built_in_builder(builder):
            op_named(op)
        entries = _table.setdefault(op, [])
        rivals = [old for old in entries if old.target == target]
        if override:
            replaced = [old for old in rivals if old.name == name or (old.level == level and not old.drop_in)]
            entries[:] = [old for old in entries if old not in replaced]
        elif any(old.name == name for old in rivals):
            raise RegistryError(f"{what} is already registered; choose another name, or pass override=True")
        entries.append(
            Implementation(op, name, target, level, knobs, builder, narrow, drop_in, wider, allowed)
        )
        return builder

    return register


def register_op(op: Op) -> Op:
    """Adds an op from a plugin."""
    add_op(op)
    _table.pop(op.name, None)  # These belong to the built-in op that was overridden.
    return op


def _knob_values(what: str, knob: str, values: Sequence[Any]) -> tuple[Any, ...]:
    if "." in knob.removeprefix(TRITON):
        raise RegistryError(f"{what}: knob {knob} has a dot in its name, which marks a backend's knob")
    listed = tuple(values) if isinstance(values, list | tuple | range) else ()
    if not listed or not all(isinstance(value, bool | int | float | str | None) for value in listed):
        raise RegistryError(f"{what}: knob {knob} needs a non-empty list of numbers, words or booleans")
    return listed


def implementations(op: str, target: Target | None = None) -> list[Implementation]:
    """Returns an op's implementations, most preferred first: by level, then by how exactly they name the target."""
    names = dict.fromkeys((op, op_named(op).name))
    entries = [entry for name in names for entry in _table.get(name, ())]
    serving = [entry for entry in entries if target is None or entry.serves(target)]
    return sorted(serving, key=lambda entry: (-entry.level, entry.target == "any", ":" not in entry.target))


def has_added_implementations() -> bool:
    """Returns whether a plugin or a problem set has registered an implementation of any op."""
    return any(not entry.is_built_in for entries in _table.values() for entry in entries)


def has_where() -> bool:
    """Returns whether any implementation has a `where`."""
    return any(entry.where for entries in _table.values() for entry in entries)


def offer_on_request(source: Callable[[], Iterable[Implementation]]) -> None:
    """Adds a source of implementations that run only when they are named. `implementations` does not list them."""
    _on_request.append(source)


def on_request(op: str | None = None) -> list[Implementation]:
    """Returns the implementations of one op, or of all, that run only when they are named."""
    return [entry for source in _on_request for entry in source() if op in (None, entry.op)]


def implementations_for(
    case: Signature, target: Target | None = None, *, named: str | None = None
) -> list[Implementation]:
    """Returns the implementations of the case's op, and then, as drop-ins, those that plugins gave its twins.

    One that runs only on request is listed if it is `named`, unless a plugin has taken its name.
    """
    own = implementations(case.op, target)
    if named and all(entry.name != named for entry in own):
        own += [entry for entry in on_request(case.op) if entry.name == named]
    names = {entry.name for entry in own}
    # Finding the twins may import torch.
    if all(entry.name in names or entry.is_built_in for entries in _table.values() for entry in entries):
        return own
    lenders = {twin.op: twin for twin in reversed(twins(case))}
    return own + [
        _borrowed(entry, twin)
        for twin in lenders.values()
        for entry in implementations(twin.op, target)
        if entry.name not in names
    ]


def _borrowed(lent: Implementation, twin: Signature) -> Implementation:
    def twin_of(case: Signature) -> Signature:
        """Looks the twin up again, because a range of sizes builds this implementation for other cases too."""
        return next(other for other in twins(case) if other.op == twin.op)

    def build(case: Signature, target: Target, /, **config: Any) -> Callable[..., Any]:
        return adapted(lent.build(own := twin_of(case), target, config), own, case)

    def narrow(case: Signature, target: Target) -> Space | None:
        return lent.space_for(twin_of(case), target)

    where = replace(lent.where, seen_as=twin_of) if lent.where else None
    return replace(lent, builder=build, narrow=narrow, drop_in=True, where=where)


def select(
    signature: Signature,
    target: Target,
    name: str | None = None,
    config: Config | None = None,
    on_attempt: Callable[[Implementation], None] | None = None,
) -> tuple[Implementation, Callable[..., Any]]:
    """Builds the most preferred implementation that accepts the signature, or the one named.

    `on_attempt` is called before every builder runs, so that a crash can be blamed on the right implementation.
    """
    refusals = []
    for entry in implementations_for(signature, target, named=name):
        if name == entry.name or (name is None and (config or not entry.drop_in)):
            if on_attempt:
                on_attempt(entry)
            try:
                return entry, entry.build(signature, target, config)
            except Unsupported as refusal:
                refusals.append(f"{entry.name}: {refusal}")
    wanted = f"implementation {name}" if name else "implementation"
    raise Unsupported("; ".join(refusals) or f"{signature.op} has no {wanted} for {target}")


@contextmanager
def temporary_registrations() -> Iterator[None]:
    """Undoes on exit whatever was registered inside, so that one run's plugins do not outlive it."""
    with temporary_ops():
        saved = {op: list(entries) for op, entries in _table.items()}
        references = dict(custom_references)
        try:
            yield
        finally:
            for table, before in ((_table, saved), (custom_references, references)):
                table.clear()
                table.update(before)
