"""Reads a model's file, and finds what else of its project a node needs."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import registry
from farm.core.bundles import Bundle
from farm.host.nearby_files import is_users_own
from farm.inputs.models import Model
from farm.kernels.mentions import mentions_in
from farm.kernels.plugin_sources import Plugin, plugin_files

_WEIGHTS = (".safetensors", ".pt", ".pth", ".bin", ".gguf", ".ckpt", ".npz")


def read_model(model: Model) -> Plugin:
    """Returns the model's file with an absolute origin. Its bundle has its modules, its data and its weights."""
    file = Path(os.path.abspath(model.file))
    starts, import_path = [file.resolve().parent, Path.cwd()], list(sys.path)
    sys.path[:0] = map(str, starts)  # The model's process looks there first too.
    try:
        (source,) = plugin_files([model.file])
    finally:
        sys.path[:] = import_path
    needs = source.needs
    assert needs
    paths = [*needs.bundle.paths, *_checkpoints(list(source.sources.values()), starts)]
    bundle = Bundle.of(f"the files of {model}", paths, working_folder=os.getcwd())
    return replace(source, origin=str(file), needs=replace(needs, bundle=bundle))


def _checkpoints(texts: Sequence[str], starts: Sequence[Path]) -> Iterator[str]:
    """Yields the folders of weights that the sources name, as in `from_pretrained("llama")`, however large."""
    words = {word for text in texts for word in mentions_in(text).words | mentions_in(text).paths}
    for word in words:
        if os.path.isabs(word) or os.path.basename(os.path.normpath(word)) in (".", ".."):
            continue
        for folder in (start / word for start in starts):
            is_readable = os.path.isdir(folder) and os.access(folder, os.R_OK) and is_users_own(str(folder))
            if is_readable and any(name.endswith(_WEIGHTS) for name in os.listdir(folder)):
                yield str(folder)


def read_own_registry(folder: Path) -> dict[str, str]:
    """Returns the text of the user's own `registry` module in the folder, and of the files that it imports.

    A plugin's sources leave that name out, because in a plugin it means farm's package.
    """
    module, package = folder / "registry.py", folder / "registry"
    files = [module] if module.is_file() else []
    if (package / "__init__.py").is_file() and not (package / "__init__.py").samefile(registry.__file__):
        files = sorted(package.rglob("*.py"))
    return {
        (Path(plugin.origin).parent / name).relative_to(folder).as_posix(): text
        for plugin in plugin_files([str(file) for file in files])
        for name, text in plugin.sources.items()
    }
