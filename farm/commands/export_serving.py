"""This is the plan of an export for a serving engine, which writes the files that its log asked for."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from farm.commands.export_layers import TunedLayer, tuned_layers
from farm.core.errors import FarmError, log
from farm.core.serving import ServingEngine
from farm.exporters._base import Export
from farm.exporters._serving_advice import advice_for
from farm.exporters._serving_folder import (
    TunedFile,
    check_folder,
    link_shipped_files,
    make_room,
    own_file_at,
    refuse_package,
    shipped_here,
)
from farm.store.lease import wait_for_lease
from farm.store.location import explained, open_location
from farm.store.runs.reading import find_run
from farm.store.vendors.serving_files import encode_entries, entry_at, read_entries


def write_serving_files(
    sources: Sequence[str], output: str, engine: ServingEngine, results: str, *, replace: bool
) -> Export:
    """Writes the folder, and returns the files with the advice on how to use them."""
    if not (destination := open_location(output)).is_local:
        raise FarmError(f"a server reads its files from a disk, so -o must be a folder and not {destination}")
    folder = Path(destination.path)
    layers = tuned_layers([find_run(source, results) for source in sources], engine)
    with explained("write", destination):
        if folder.exists() and not folder.is_dir():
            raise FarmError(f"{destination} is a file, and --format {engine} writes a folder")
        layers = _worth_writing(layers, folder)
        # The lease is a file in the folder, so this check comes before it.
        refuse_package(folder, [layer.tuned_file(layer.asked[0].kernel) for layer in layers])
        with contextlib.closing(wait_for_lease(destination, "export")) as lease:
            tuned = [file for layer in layers for file in _files_of(layer, folder)]
            check_folder(folder, tuned, replace=replace)
            content = {str(file.path): encode_entries(file.entries) for file in tuned}
            lease.check()
            for file in tuned:
                make_room(folder, file)
                (destination / str(file.path)).write(content[str(file.path)])
            has_links = _keep_shipped_files_in_sight(folder, tuned)
    return Export(content, [], advice_for(folder, tuned, has_links=has_links))


def _worth_writing(layers: Sequence[TunedLayer], folder: Path) -> list[TunedLayer]:
    """Leaves out the layers without a winner. Such a file would end the server's warning, and gain nothing.

    A file that is in the folder already is written all the same, because it may hold a config that was found wrong.
    """
    kept = []
    for layer in layers:
        files = [layer.tuned_file(file.kernel) for file in layer.asked]
        if any(file.winners or own_file_at(folder, file) for file in files):
            kept.append(layer)
        else:
            log.warning("%s is left out: it has no winner at any token count", files[0].file.name)
    if not kept:
        raise FarmError("nothing to export: no config is known to beat the serving engine's present choices")
    return kept


def _files_of(layer: TunedLayer, folder: Path) -> list[TunedFile]:
    """Returns the files that the log asked for, and SGLang's `_down` file if the first is only right with it."""
    tuned = [layer.tuned_file(file.kernel) for file in layer.asked]
    if len(tuned) > 1 or not tuned[0].is_sglang_moe:
        return tuned
    if layer.asked[0].kernel == "moe":
        down = layer.tuned_file("moe_down")
        if not (layer.needs_down_file or own_file_at(folder, down)):
            return tuned
        log.warning("%s is written too, so that the server loads the pairs that were checked", down.path)
        return [*tuned, down]
    first = layer.tuned_file("moe")
    if path := own_file_at(folder, first):
        earlier = read_entries(path)
        if not earlier or any(entry_at(earlier, count) != entry for count, entry in first.entries.items()):
            raise FarmError(
                f"{path} is not the file that {tuned[0].file.name} was tuned with; choose another folder"
            )
    return tuned


def _keep_shipped_files_in_sight(folder: Path, tuned: Sequence[TunedFile]) -> bool:
    """Returns whether SGLang's shipped files were linked in. That needs SGLang here, and a disk that has links."""
    moe = [file for file in tuned if file.is_sglang_moe]
    if not moe or not (shipped := shipped_here(moe[0])):
        return False
    try:
        link_shipped_files(folder, shipped)
    except OSError as error:
        log.warning("cannot link SGLang's own files into %s: %s", folder, error.strerror)
        return False
    return True
