"""This exporter writes the results file that stock PyTorch's TunableOp loads."""

from pathlib import Path

from farm.core.errors import FarmError, log
from farm.core.formatting import counted, short_command
from farm.exporters._base import Export, Exporter, Sources, vendor_winners
from farm.store.database.entry import Entry
from farm.store.vendors import tunableop

_MOST_BYTES = 256 << 20
_ADVICE = (
    "PyTorch reads a copy per GPU. Name them tuned0.csv, tuned1.csv and so on, and set\n"
    "PYTORCH_TUNABLEOP_ENABLED=1 PYTORCH_TUNABLEOP_TUNING=0 PYTORCH_TUNABLEOP_FILENAME=tuned%d.csv"
)


def _read_text(file: Path, max_characters: int) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(max_characters)


def _reason_to_leave_out(entry: Entry) -> str | None:
    if tunableop.FILE_NAME in (entry.solution or {}):
        return None
    return "not TunableOp's; to search that alone, tune with --knob kernel=tunableop"


def _encode(sources: Sources) -> Export:
    """Merges the sources into one file.

    A winner has been checked, so it replaces a line of an earlier file. If two earlier files have a line
    for the same product, the quicker line stays.
    """
    winners = vendor_winners(sources, "TunableOp", _reason_to_leave_out)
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
    for _, part in parts[: len(sources.own_files)]:
        for problem, line in part.lines.items():
            if problem not in merged.lines or part.milliseconds(problem) < merged.milliseconds(problem):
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
