"""This module turns a database's winners into one tuning spec, and checks each rule with `iree-compile`."""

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
    """This is raised for a winner that a spec cannot express."""


@dataclass(frozen=True)
class Spec:
    """A Spec holds the text of a tuning spec, and says which winners it expresses."""

    text: str
    expressed: list[Entry]
    left_out: list[tuple[Entry, str]]
    """Each of these winners comes with the reason why the spec cannot hold it."""


@dataclass(frozen=True)
class _WinnerRule:
    """A _WinnerRule holds a winner's rule, with the source and the flags that are needed to test it."""

    winner: Entry
    rule: Rule
    mlir: str
    flags: tuple[str, ...]


def build_spec(winners: Sequence[Entry]) -> Spec:
    """Returns the spec for winners of one target. Of two for the same op, the one that saves more stays."""
    by_matcher: dict[str, _WinnerRule] = {}
    winner_rules, left_out = [], []
    for winner in sorted(winners, key=lambda entry: (-entry.saved_us, entry.key)):
        try:
            winner_rule = _make_rule(winner)
            first = by_matcher.get(winner_rule.rule.matcher, winner_rule)
            if first.rule.lowering_config != winner_rule.rule.lowering_config:
                raise _Inexpressible(f"IREE cannot tell its op from that of {first.winner.command}")
            _check_compiles(winner_rule)
        except (_Inexpressible, Unsupported, ParseError, CompileError) as cause:
            left_out.append((winner, first_line(str(cause))))
        else:
            winner_rules.append(winner_rule)
            by_matcher.setdefault(winner_rule.rule.matcher, winner_rule)
    # In the whole spec, an earlier rule that also matches might hide a later one.
    rules = [winner_rule.rule for winner_rule in by_matcher.values()]
    unapplied = list(_find_unapplied(winner_rules, rules))
    left_out += [(winner_rule.winner, "iree-compile does not apply its entry") for winner_rule in unapplied]
    winner_rules = [winner_rule for winner_rule in winner_rules if winner_rule not in unapplied]
    rules = [
        rule
        for rule in rules
        if any(winner_rule.rule.matcher == rule.matcher for winner_rule in winner_rules)
    ]
    heading = _heading(winners[0].target, winner_rules, left_out)
    return Spec(spec_text(rules, heading), [winner_rule.winner for winner_rule in winner_rules], left_out)


def _make_rule(winner: Entry) -> _WinnerRule:
    candidate, target = winner.winner, Target.parse(winner.target)
    if candidate.backend != BACKEND.name:
        raise _Inexpressible(f"it runs on {candidate.backend}, not IREE")
    signature = parse_command(winner.command)[0]
    own, changed_knobs, knobs = split_config(candidate.config, BACKEND, signature, target)
    _check_only_tiles(changed_knobs)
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
    return _WinnerRule(winner, replace(apply_tiles(mlir, flags, knobs).entry, comment=comment), mlir, flags)


def _check_only_tiles(changed_knobs: Mapping[str, object]) -> None:
    others = [
        knob_word(name, value)
        for name, value in changed_knobs.items()
        if name.partition(".")[2] not in TILE_KNOBS
    ]
    if others:
        raise _Inexpressible(f"it needs {' and '.join(others)}, and a spec only sets tiles")
    if not changed_knobs:
        raise _Inexpressible("it uses IREE's own tiles")


def _check_compiles(winner_rule: _WinnerRule) -> None:
    """A rule that matches but cannot be compiled would break every model that has the op."""
    with tempfile.TemporaryDirectory(prefix="farm-spec-") as folder:
        flags = (*winner_rule.flags, _write_spec(Path(folder), [winner_rule.rule]), "-o", "module.vmfb")
        try:
            iree_compile(winner_rule.mlir, flags, Path(folder))
        except CompileError as error:
            raise _Inexpressible(f"with its entry, {error}") from None


def _find_unapplied(winner_rules: Sequence[_WinnerRule], rules: Sequence[Rule]) -> Iterator[_WinnerRule]:
    """Yields the rules whose tiles are not in IREE's output. IREE silently ignores a rule that matches
    nothing.
    """
    with tempfile.TemporaryDirectory(prefix="farm-spec-") as folder:
        flag = _write_spec(Path(folder), rules)
        for winner_rule in winner_rules:
            module = compile_to_configurations(winner_rule.mlir, (*winner_rule.flags, flag)).stdout
            if (
                winner_rule.rule.lowering_config not in module
                or winner_rule.rule.translation_info not in module
            ):
                yield winner_rule


def _write_spec(folder: Path, rules: Sequence[Rule]) -> str:
    """Writes the rules into the folder, and returns the flag that makes `iree-compile` use them."""
    (folder / "spec.mlir").write_text(spec_text(rules), encoding="utf-8")
    return f"{SPEC_FLAG}={folder / 'spec.mlir'}"


def _heading(target: str, winner_rules: Sequence[_WinnerRule], left_out: Sequence[tuple[Entry, str]]) -> str:
    lines = [f"A tuning spec from farm, for {target} and IREE {BACKEND.version()}."]
    lines += [
        f"iree-compile MODEL.mlir {' '.join(winner_rule.flags)} {SPEC_FLAG}=THIS_FILE"
        for winner_rule in winner_rules[:1]
    ]
    lines += [f"Left out: {short_command(winner.command)}: {reason}" for winner, reason in left_out]
    return "\n".join(lines)
