"""Turns a tuning database's winners into one tuning spec, each entry proven on `iree-compile` itself."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from farm.database.entry import Entry as Winner
from farm.knobs import knob_word, split_config
from farm.wording import short_command
from farm.worker.backends import pipeline_for
from farm.worker.backends.iree import BACKEND
from farm.worker.backends.iree.compiler import iree_compile
from farm.worker.backends.iree.knobs import TILE_KNOBS
from farm.worker.backends.iree.pipeline import Iree
from farm.worker.backends.iree.spec import SPEC_FLAG, Entry, spec_text
from farm.worker.backends.iree.tiling import configured, tiled
from farm.worker.pipeline import CompileError, Program
from registry import ParseError, Target, Unsupported, parse_command
from registry.implementations import select


class _Inexpressible(Exception):
    pass


@dataclass(frozen=True)
class Spec:
    text: str
    expressed: list[Winner]
    left_out: list[tuple[Winner, str]]
    """Each with the reason."""


@dataclass(frozen=True)
class _Case:
    winner: Winner
    entry: Entry
    mlir: str
    flags: tuple[str, ...]


def spec_of(winners: Sequence[Winner]) -> Spec:
    """The winners are for one target. Of two for the same op, the one that saves more time stays."""
    by_matcher: dict[str, _Case] = {}
    cases, left_out = [], []
    for winner in sorted(winners, key=lambda each: (-each.saved_us, each.key)):
        try:
            case = _case(winner)
            first = by_matcher.get(case.entry.matcher, case)
            if first.entry.lowering_config != case.entry.lowering_config:
                raise _Inexpressible(f"IREE cannot tell its op from that of {first.winner.command}")
            _check_compiles(case)
        except (_Inexpressible, Unsupported, ParseError, CompileError) as cause:
            left_out.append((winner, str(cause).partition("\n")[0]))
        else:
            cases.append(case)
            by_matcher.setdefault(case.entry.matcher, case)
    # Among the others, an entry might be passed over for an earlier one that matches too.
    entries = [case.entry for case in by_matcher.values()]
    unapplied = list(_unapplied(cases, entries))
    left_out += [(case.winner, "iree-compile does not apply its entry") for case in unapplied]
    cases = [case for case in cases if case not in unapplied]
    entries = [entry for entry in entries if any(case.entry.matcher == entry.matcher for case in cases)]
    heading = _heading(winners[0].target, cases, left_out)
    return Spec(spec_text(entries, heading), [case.winner for case in cases], left_out)


def _case(winner: Winner) -> _Case:
    candidate, target = winner.winner, Target(*winner.target.split(":", 1))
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
    return _Case(winner, replace(tiled(mlir, flags, knobs).entry, comment=comment), mlir, flags)


def _check_only_tiles(moved: Mapping[str, object]) -> None:
    others = [
        knob_word(name, value) for name, value in moved.items() if name.partition(".")[2] not in TILE_KNOBS
    ]
    if others:
        raise _Inexpressible(f"it needs {' and '.join(others)}, and a spec only sets tiles")
    if not moved:
        raise _Inexpressible("it uses IREE's own tiles")


def _check_compiles(case: _Case) -> None:
    """An entry that matches but cannot be compiled would break every model that has the op."""
    with tempfile.TemporaryDirectory(prefix="farm-spec-") as folder:
        flags = (*case.flags, _spec_flag(Path(folder), [case.entry]), "-o", "module.vmfb")
        try:
            iree_compile(case.mlir, flags, Path(folder))
        except CompileError as error:
            raise _Inexpressible(f"with its entry, {error}") from None


def _unapplied(cases: Sequence[_Case], entries: Sequence[Entry]) -> Iterator[_Case]:
    """A spec that matches nothing is ignored in silence, so the tiles must be seen in IREE's own output."""
    with tempfile.TemporaryDirectory(prefix="farm-spec-") as folder:
        flag = _spec_flag(Path(folder), entries)
        for case in cases:
            module = configured(case.mlir, (*case.flags, flag)).stdout
            if case.entry.lowering_config not in module or case.entry.translation_info not in module:
                yield case


def _spec_flag(folder: Path, entries: Sequence[Entry]) -> str:
    (folder / "spec.mlir").write_text(spec_text(entries), encoding="utf-8")
    return f"{SPEC_FLAG}={folder / 'spec.mlir'}"


def _heading(target: str, cases: Sequence[_Case], left_out: Sequence[tuple[Winner, str]]) -> str:
    lines = [f"A tuning spec from farm, for {target} and IREE {BACKEND.version()}."]
    lines += [f"iree-compile MODEL.mlir {' '.join(case.flags)} {SPEC_FLAG}=THIS_FILE" for case in cases[:1]]
    lines += [f"Left out: {short_command(winner.command)}: {reason}" for winner, reason in left_out]
    return "\n".join(lines)
