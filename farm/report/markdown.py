"""Writes a night as Markdown that is short enough for a comment on a pull request."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from farm.core.command_line import reproducer
from farm.core.formatting import counted, duration, short_command
from farm.core.verdicts import ADDED, BROKEN, SAME, UNDECIDED, CaseVerdict, Comparison
from farm.report import verdict_text as wording
from farm.store.runs.reading import StoredRun

MOST_CHARACTERS = 60_000
"""GitHub takes a comment of up to 65,536 characters."""

_MOST_ROWS = 20
_MOST_REPRODUCERS = 3
_LONGEST_TEXT = 300


def summary(run: StoredRun, comparison: Comparison) -> str:
    """Returns the contents of summary.md. If it is too long, the longest blocks are left out."""
    failing = [case for case in comparison.cases if case.fails_gate]
    undecided = wording.undecided_cases(comparison)
    others = [
        case
        for case in comparison.cases
        if wording.is_excused(case) or not (case.fails_gate or case.verdict in (SAME, ADDED, UNDECIDED))
    ]
    sides = (
        f"{_code(comparison.new)} against {_code(comparison.base)}."
        if run.is_paired
        else f"Night {_code(comparison.new)}."
    )
    blocks = [
        f"### farm {run.manifest.plan} {wording.outcome(comparison)}: {wording.tally(comparison)}",
        *map(_escape, wording.doubts(comparison)),
        " ".join(filter(None, [sides, wording.overall(comparison)])),
        _code(wording.what_ran(comparison)),
        *(_escape(note) for note in comparison.notes),
    ]
    if failing:
        broken = [case for case in failing if case.verdict == BROKEN][:_MOST_REPRODUCERS]
        lines = [reproducer(asdict(case), run.manifest) for case in broken or failing[:1]]
        blocks += [_cases(failing, comparison), "To run one again:", _code_block("\n".join(lines))]
        if comparison.bisect:
            blocks += ["To find the commit:", _code_block(comparison.bisect)]
    if (failing or comparison.objections) and not run.is_paired:
        blocks += ["If all this is intended:", _code_block(wording.accept_command(run.location))]
    if undecided:
        table = _cases(undecided, comparison)
        is_urgent = comparison.is_too_undecided or wording.looks_slower(undecided[0], comparison)
        blocks.append(table if is_urgent else _folded(counted(len(undecided), "undecided case"), table))
        if is_urgent and comparison.settle:
            blocks += ["To settle the undecided cases:", _code_block("\n".join(comparison.settle))]
    if changed := [case for case in comparison.cases if case.kernels_changed]:
        blocks.append(_kernel_changes(changed, comparison))
    if rejected := run.manifest.rejected[:_MOST_ROWS]:
        rows = ([_cell(f"{line.file}:{line.line}"), _cell(line.cause)] for line in rejected)
        blocks.append(_table(["Rejected line", "Why"], rows))
    if comparison.changes:
        rows = (
            [_cell(change.name), _cell(change.base), _cell(change.new)]
            for change in comparison.changes[:_MOST_ROWS]
        )
        blocks.append(
            _table(
                ["Differs", "Base", "New"]
                if run.is_paired
                else ["Changed since the last night", "Was", "Is"],
                rows,
            )
        )
    if others:
        title = f"{counted(len(others), 'other case')} of note"
        blocks.append(_folded(title, _cases(others, comparison)))
    while len(text := "\n\n".join(blocks) + "\n") > MOST_CHARACTERS:
        blocks.remove(max(blocks, key=len))
    return text


def _folded(title: str, block: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"


def _cases(cases: Sequence[CaseVerdict], comparison: Comparison) -> str:
    variants = wording.verdict_columns(comparison)
    rows = (
        [
            *(case.verdict, wording.case_ratio(case), wording.interval(case)),
            *(duration(case.base_us), duration(case.new_us)),
            *(_cell(getattr(case, name) or "") for name in variants),
            *(_cell(short_command(case.command)), _cell(wording.explanation(case, comparison))),
        ]
        for case in cases[:_MOST_ROWS]
    )
    figures = ("Ratio", "95% interval", "Base", "New")
    headers = ["Verdict", *figures, *map(str.title, variants), "Case", "Note"]
    return _table(headers, rows) + _unlisted(cases)


def _kernel_changes(cases: Sequence[CaseVerdict], comparison: Comparison) -> str:
    variants = wording.verdict_columns(comparison)
    rows = (
        [
            case.verdict,
            *(_cell(getattr(case, name) or "") for name in variants),
            *map(_cell, (short_command(case.command), *wording.changed_kernels(case))),
        ]
        for case in cases[:_MOST_ROWS]
    )
    headers = ["Verdict", *map(str.title, variants), "Case", "Kernels removed", "Kernels added"]
    return _table(headers, rows) + _unlisted(cases)


def _unlisted(cases: Sequence[CaseVerdict]) -> str:
    return f"\n\nAnd {len(cases) - _MOST_ROWS:,} more, in the report." if len(cases) > _MOST_ROWS else ""


def _table(headers: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headers, ["---"] * len(headers), *rows])


def _cell(text: str) -> str:
    return _code(text).replace("|", "\\|")


def _code(text: str) -> str:
    """Returns the text as a code span, in which nothing is taken for markup, a link or a mention."""
    text = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
    ticks = _ticks_around(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or text.endswith("\\") else text and f"`{text}`"


def _code_block(text: str) -> str:
    ticks = _ticks_around(text, 3)
    return f"{ticks}sh\n{text}\n{ticks}"


def _ticks_around(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _escape(sentence: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&~|$@#])", r"\\\1", sentence)
