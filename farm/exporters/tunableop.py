"""This exporter writes the results file that stock PyTorch's TunableOp loads."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farm.core.errors import FarmError, log
from farm.core.formatting import counted, short_command
from farm.exporters._base import Export, Exporter, Sources, vendor_winners
from farm.store.database.entry import Entry
from farm.store.vendors import tunableop
from registry import ParseError, RegistryError, Signature, Unsupported
from registry.identity import problem_of

_MOST_BYTES = 256 << 20
_ADVICE = (
    "PyTorch reads a copy per GPU. Name them tuned0.csv, tuned1.csv and so on, and set\n"
    "PYTORCH_TUNABLEOP_ENABLED=1 PYTORCH_TUNABLEOP_TUNING=0 PYTORCH_TUNABLEOP_FILENAME=tuned%d.csv"
)


def _read_text(file: Path, max_characters: int) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(max_characters)


def _lines_of(solution: Mapping[str, str] | None) -> set[tuple[tunableop.Problem, str]]:
    """Returns each problem of a solution, with the name of the kernel that TunableOp chose for it."""
    text = (solution or {}).get(tunableop.FILE_NAME)
    lines = tunableop.parse(text, "a stored solution").lines if text else {}
    return {(problem, line[0]) for problem, line in lines.items()}


def _product_of(entry: Entry) -> tuple[tunableop.Problem, Signature] | None:
    """Returns TunableOp's name for the entry's product, and the work that it does. Other cases have neither."""
    from registry.ops.aten import products
    from registry.ops.gemm import drop_in

    with contextlib.suppress(ParseError, RegistryError, Unsupported):
        case: Any = entry.case()
        if case.op == "gemm" or case.op.startswith("aten::"):
            call = (drop_in if case.op == "gemm" else products).blas_call(case)
            if call:
                return call.tunableop_problem(tf32=entry.setting("tf32") == "all"), problem_of(case)
    return None


def _checked_winners(sources: Sources) -> list[Entry]:
    """Returns the winners whose lines were checked for every known case that they would serve.

    TunableOp's name for a product leaves out alpha, beta and the activation.
    """
    checked_lines: defaultdict[tunableop.Problem, dict[Signature, set[object]]] = defaultdict(dict)
    for entry in sources.entries:
        if product := _product_of(entry):
            problem, work = product
            checked_lines[problem].setdefault(work, set()).update(_lines_of(entry.solution))

    def reason_to_leave_out(entry: Entry) -> str | None:
        if not (lines := _lines_of(entry.solution)):
            return "not TunableOp's; to search that alone, tune with --knob kernel=tunableop"
        if any(line not in won for line in lines for won in checked_lines[line[0]].values()):
            return "TunableOp would also run it for another case, such as one with another alpha, which it did not win"
        return None

    return vendor_winners(sources, "TunableOp", reason_to_leave_out)


def _encode(sources: Sources) -> Export:
    """Merges the sources into one file.

    A winner has been checked, so it replaces a line of an earlier file. If two earlier files have a line
    for the same product, the quicker line stays.
    """
    winners = _checked_winners(sources)
    if large := [file for file in sources.own_files if file.stat().st_size > _MOST_BYTES]:
        raise FarmError(f"{large[0]}: a TunableOp file may hold at most {_MOST_BYTES >> 20} MiB")
    texts = [(str(file), _read_text(file, _MOST_BYTES)) for file in sources.own_files]
    texts += [
        (short_command(winner.command), (winner.solution or {})[tunableop.FILE_NAME]) for winner in winners
    ]
    parts = [(name, tunableop.parse(text, name)) for name, text in texts]
    first_name, first = parts[0]
    for name, part in parts:
        if difference := tunableop.build_difference(first.validators, part.validators):
            raise FarmError(f"cannot merge {first_name} with {name}, which is of another build: {difference}")

    merged = tunableop.Results(dict(sorted(first.validators.items())))
    faulty = set().union(*map(_lines_of, sources.faulty_solutions()))
    for _, part in parts[: len(sources.own_files)]:
        for problem, line in part.lines.items():
            if (problem, line[0]) in faulty:
                log.warning("the earlier line for %s is removed: a run found a fault in it", problem[1])
            elif problem not in merged.lines or part.milliseconds(problem) < merged.milliseconds(problem):
                merged.lines[problem] = line
    checked = [part.lines for _, part in parts[len(sources.own_files) :]]
    if unchecked := len(merged.lines.keys() - set().union(*checked)):
        log.info("%s kept from earlier files, which farm has not checked", counted(unchecked, "line"))
    for lines in checked:
        merged.lines |= lines
    exported = [
        winner
        for winner, lines in zip(winners, checked, strict=True)
        if all(merged.lines[problem][0] == line[0] for problem, line in lines.items())
    ]
    if displaced := len(winners) - len(exported):
        log.warning(
            "%s left out: TunableOp cannot tell the case from one that saves more",
            counted(displaced, "winner"),
        )
    return Export(merged.text().encode(), exported, _ADVICE)


EXPORTERS = [
    Exporter(
        "tunableop",
        _encode,
        recognises=lambda path: path.is_file() and tunableop.is_results(_read_text(path, 200)),
    )
]
