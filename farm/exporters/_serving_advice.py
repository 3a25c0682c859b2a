"""Tells the user how a server gets the exported files: by a variable, or by one command that copies them."""

import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from farm.core.formatting import counted
from farm.core.serving import SERVING_ENGINES, TOKEN_COUNTS
from farm.exporters._serving_folder import TunedFile, shipped_here


def advice_for(folder: Path, tuned: Sequence[TunedFile], *, has_links: bool) -> str:
    """Returns a line for each file, and then the commands. `has_links` says that SGLang's files are linked in."""
    engine = tuned[0].file.engine
    lines = [
        f"  {file.path}: a winner at {file.winners} of {len(file.entries)} token counts" for file in tuned
    ]
    if (last := min(max(file.entries) for file in tuned)) < TOKEN_COUNTS[-1]:
        lines.append(
            f"The entry for {counted(last, 'token')} also serves every larger batch, where it may be slower than "
            "no file. Tune without --tokens to cover them."
        )
    moe = [file for file in tuned if file.file.kernel != "block_fp8"]
    products = [file for file in tuned if file not in moe]
    variable = "VLLM_TUNED_CONFIG_FOLDER" if engine == "vllm" else "SGLANG_MOE_CONFIG_DIR"
    if moe and engine == "sglang" and not has_links:
        lines.append(f"{variable} would hide SGLang's own files, so leave it unset. Where the server runs:")
        return "\n".join([*lines, *_copying(folder, tuned)])
    if moe:
        lines += ["Start the server with:", f"  export {variable}={shlex.quote(str(folder))}"]
    if products:
        lines.append(f"{SERVING_ENGINES[engine]} reads the products' files only from its package. Copy them:")
        lines += _copying(folder, products)
    if has_links:
        lines.append(
            "The folder has links to this machine's SGLang, whose files the variable would hide. "
            "On another machine, leave it unset and copy the MoE files:"
        )
        lines += _copying(folder, moe, is_elsewhere=True)
    return "\n".join(lines)


def _copying(folder: Path, tuned: Sequence[TunedFile], *, is_elsewhere: bool = False) -> list[str]:
    """Returns the command, and a line for each folder of the log that the command does not serve."""
    by_destination = defaultdict(list)
    for file in tuned:
        by_destination[(_logged_folder(file) if is_elsewhere else None) or _destination(file)].append(file)
    steps = []
    for destination, files in by_destination.items():
        if files[0].is_sglang_moe:
            steps.append(["mkdir", "-p", str(destination)])
        # A file of the same name may be there, such as a shipped one if the sizes were given without a log.
        steps.append(
            ["cp", "--backup=numbered", *(str(folder / file.path) for file in files), f"{destination}/"]
        )
    logged = {_logged_folder(file) for file in tuned} - {None, *by_destination}
    notes = [f"The server of the log looked in {path}; for that one, copy them there." for path in logged]
    return ["  " + " && ".join(map(shlex.join, steps)), *sorted(notes)]


def _destination(tuned: TunedFile) -> Path:
    """Returns the folder that the log names, unless the serving engine is in another place on this machine."""
    logged, here = _logged_folder(tuned), shipped_here(tuned)
    if logged and (not here or os.path.isdir(logged.parent)):
        return logged
    shipped = here or Path(tuned.installation.shipped_folder)
    return shipped / tuned.path.parent.name if tuned.is_sglang_moe else shipped


def _logged_folder(tuned: TunedFile) -> Path | None:
    path = tuned.file.logged_path
    return Path(path).parent if path and path.startswith("/") and path.isprintable() else None
