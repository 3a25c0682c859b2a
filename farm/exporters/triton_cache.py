"""This exporter writes a folder for TRITON_CACHE_DIR, from which Triton's own tuner takes the winners."""

import os
from collections import Counter
from pathlib import Path

from farm.core.errors import FarmError, log
from farm.core.formatting import counted, first_line
from farm.exporters._base import Export, Exporter, Sources, of_present_code
from farm.kernels.plugins import plugins_loaded
from farm.kernels.triton.knobs import triton_knobs
from farm.store.database.entry import Entry
from registry import Target, Unsupported
from registry.implementations import select

_ADVICE = "Set TRITON_CACHE_AUTOTUNING=1, and TRITON_CACHE_DIR to this folder."
_FILES = "*/*.autotune.json"


def _encode(sources: Sources) -> Export:
    entries = [
        entry
        for entry in sources.entries
        if triton_knobs(entry.config) and not entry.target.startswith("cpu")
    ]
    if not entries:
        raise FarmError("nothing to export: no winner is an autotuned Triton kernel that was timed on a GPU")
    if os.environ.get("TRITON_INTERPRET", "0") != "0":
        raise FarmError("Triton's interpreter has no cache; unset TRITON_INTERPRET")
    content = {
        str(file.relative_to(folder)): file.read_bytes()
        for folder in sources.own_files
        for file in folder.glob(_FILES)
    }
    written: dict[str, bytes] = {}
    exported, left_out = [], Counter[str]()
    with plugins_loaded(sources.plugins) as plugins:
        for entry in sorted(
            of_present_code(entries, plugins), key=lambda entry: (-entry.saved_us, entry.key)
        ):
            try:
                files = _make_cache_files(entry)
                if any(written.get(name, data) != data for name, data in files.items()):
                    raise Unsupported(
                        "Triton's key does not tell it from a case that saves more; add to its key="
                    )
            except Exception as error:
                left_out[first_line(str(error)) or type(error).__name__] += 1
            else:
                written |= files
                exported.append(entry)
    if not written:
        raise FarmError(f"nothing to export: {'; '.join(left_out) or 'each kernel has only one config'}")
    for cause, number in left_out.items():
        log.warning("%s left out: %s", counted(number, "winner"), cause)
    return Export(content | written, exported, _ADVICE)


def _make_cache_files(entry: Entry) -> dict[str, bytes]:
    from farm.kernels.triton.autotune_cache import cache_files
    from farm.store.database.reading import is_registered

    if not is_registered(entry):
        raise Unsupported(f"no loaded plugin registers {entry.op}/{entry.implementation}; pass its --plugin")
    case, target, knobs = entry.case(), Target.parse(entry.target), triton_knobs(entry.config)
    own = {name: value for name, value in entry.config.items() if name not in knobs}
    return cache_files(select(case, target, entry.implementation, own)[1], case, target, knobs)


def _is_cache(path: Path) -> bool:
    return path.is_dir() and any(path.glob(_FILES))


EXPORTERS = [Exporter("triton-cache", _encode, recognises=_is_cache)]
