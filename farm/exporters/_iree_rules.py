"""Turns a tuning database's winners into one tuning spec, each rule checked with `iree-compile` itself."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from farm.core.candidate import knob_word
from farm.core.formatting import first_line, short_command
from farm.kernels.backend import CompileError, Program
from farm.kernels.backends import pipeline_for
from farm.kernels.backends.iree import BACKEND
from farm.kernels.backends.iree.compiler import iree_compile
from farm.kernels.backends.iree.knobs import TILE_KNOBS
from farm.kernels.backends.iree.pipeline import Iree
from farm.kernels.backends.iree.spec import SPEC_FLAG, Rule, spec_text
from farm.kernels.backends.iree.tiling import apply_tiles, compile_to_configurations
from farm.kernels.knobs import split_config
from farm.store.database.entry import Entry
from registry import ParseError, Target, Unsupported, parse_command
from registry.implementations import select


class _Inexpressible(Exception):
    pass


@dataclass(frozen=True)
class Spec:
    text: str
    expressed: list[Entry]
    left_out: list[tuple[Entry, str]]
    """Each with the reason."""


@dataclass(frozen=True)
class _Case:
    winner: Entry
    rule: Rule
    mlir: str
    flags: tuple[str, ...]


def spec_of(winners: Sequence[Entry]) -> Spec:
    """The winners are for one target. Of two for the same op, the one that saves more time stays."""
    by_matcher: dict[str, _Case] = {}
    cases, left_out = [], []
    for winner in sorted(winners, key=lambda each: (-each.saved_us, each.key)):
        try:
            case = _case(winner)
            first = by_matcher.get(case.rule.matcher, case)
            if first.rule.lowering_config != case.rule.lowering_config:
                raise _Inexpressible(f"IREE cannot tell its op from that of {first.winner.command}")
            _check_compiles(case)
        except (_Inexpressible, Unsupported, ParseError, CompileError) as cause:
            left_out.append((winner, first_line(str(cause))))
        else:
            cases.append(case)
            by_matcher.setdefault(case.rule.matcher, case)
    # In the whole spec, an earlier rule that also matches might hide a later one.
    rules = [case.rule for case in by_matcher.values()]
    unapplied = list(_unapplied(cases, rules))
    left_out += [(case.winner, "iree-compile does not apply its entry") for case in unapplied]
    cases = [case for case in cases if case not in unapplied]
    rules = [rule for rule in rules if any(case.rule.matcher == rule.matcher for case in cases)]
    heading = _heading(winners[0].target, cases, left_out)
    return Spec(spec_text(rules, heading), [case.winner for case in cases], left_out)


def _case(winner: Entry) -> _Case:
    candidate, target = winner.winner, Target.parse(winner.target)
    if candidate.backend != BACKEND.name:
        raise _Inexpressible(f"it runs on {candidate.backend}, not IREE")
    signature = parse_command(winner.command)[0]
    own, moved, knobs = split_config(candidate.config, BACKEND, signature, target)
    _check_only_tiles(moved)
    implementation, function = select(signature, target, candidate.implementation, own)
    if winner.default.implementation not in ("", implementation.name) or own != {
        name: value for name, value in implementation.default_config.items() if name in own
    }:
        raise _Inexpressible(f"it computes the op in another way ({candidate}), and a spec only sets tiles")
    pipeline = pipeline_for(BACKEND, target, winner.threads)
    assert isinstance(pipeline, Iree)
    with torch.no_grad():
        mlir, flags = pipeline.source(Program(signature, function, knobs))
    gain = f", {winner.gain:.2f}x" if winner.gain else ""
    comment = f"{short_command(winner.command)}\n{candidate}{gain}"
    return _Case(winner, replace(apply_tiles(mlir, flags, knobs).entry, comment=comment), mlir, flags)


def _check_only_tiles(moved: Mapping[str, object]) -> None:
    others = [
        knob_word(name, value) for name, value in moved.items() if name.partition(".")[2] not in TILE_KNOBS
    ]
    if others:
        raise _Inexpressible(f"it needs {' and '.join(others)}, and a spec only sets tiles")
    if not moved:
        raise _Inexpressible("it uses IREE's own tiles")


def _check_compiles(case: _Case) -> None:
    """A rule that matches but cannot be compiled would break every model that has the op."""
    with tempfile.TemporaryDirectory(prefix="farm-spec-") as folder:
        flags = (*case.flags, _spec_flag(Path(folder), [case.rule]), "-o", "module.vmfb")
        try:
            iree_compile(case.mlir, flags, Path(folder))
        except CompileError as error:
            raise _Inexpressible(f"with its entry, {error}") from None


def _unapplied(cases: Sequence[_Case], rules: Sequence[Rule]) -> Iterator[_Case]:
    """A spec that matches nothing is silently ignored, so the tiles must be seen in IREE's own output."""
    with tempfile.TemporaryDirectory(prefix="farm-spec-") as folder:
        flag = _spec_flag(Path(folder), rules)
        for case in cases:
            module = compile_to_configurations(case.mlir, (*case.flags, flag)).stdout
            if case.rule.lowering_config not in module or case.rule.translation_info not in module:
                yield case


def _spec_flag(folder: Path, rules: Sequence[Rule]) -> str:
    (folder / "spec.mlir").write_text(spec_text(rules), encoding="utf-8")
    return f"{SPEC_FLAG}={folder / 'spec.mlir'}"


def _heading(target: str, cases: Sequence[_Case], left_out: Sequence[tuple[Entry, str]]) -> str:
    lines = [f"A tuning spec from farm, for {target} and IREE {BACKEND.version()}."]
    lines += [f"iree-compile MODEL.mlir {' '.join(case.flags)} {SPEC_FLAG}=THIS_FILE" for case in cases[:1]]
    lines += [f"Left out: {short_command(winner.command)}: {reason}" for winner, reason in left_out]
    return "\n".join(lines)
