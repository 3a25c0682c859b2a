"""Finds the data files that a source names, since Python does not see native code open them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# Libraries such as safetensors, pyarrow, h5py and a GPU's driver read these in native code.
_NATIVE_DATA = (
    *(".pt", ".pth", ".pt2", ".safetensors", ".onnx", ".gguf", ".bin", ".dat", ".raw"),
    *(
        ".parquet",
        ".arrow",
        ".feather",
        ".h5",
        ".hdf5",
        ".cubin",
        ".ptx",
        ".fatbin",
        ".hsaco",
        ".co",
        ".vmfb",
    ),
)
_QUOTED_PATH = re.compile(r"""(?=["'}]([\w./+-]{1,200})["'])""")
_READS_FILES = re.compile(r"\b(?:fopen|ifstream|open)\b")
_MOST_SUBFOLDERS = 200


def files_named_in(source: Path, text: str) -> Iterator[Path]:
    """Yields the data files whose names are in quotes in a Python file, or in a native source that opens files.

    A name is sought in the source's folder, then in those above it, and last in the current folder.
    """
    words = list(dict.fromkeys(_QUOTED_PATH.findall(text)))
    if source.suffix == ".py":
        names = [word for word in words if word.endswith(_NATIVE_DATA)]
    else:
        names = [word for word in words if Path(word).suffix] if _READS_FILES.search(text) else []
    if not names:
        return
    subfolders = ["", *(word.lstrip("/") for word in words if word not in names)][:_MOST_SUBFOLDERS]
    places = [folder / sub for folder in (*source.parents, Path.cwd()) for sub in subfolders]
    places = [place for place in places if os.path.isdir(place)]
    for name in names:
        # A name that follows a folder in an f-string begins with a slash too.
        paths = [Path(name)] if os.path.isabs(name) else []
        paths += [place / name.lstrip("/") for place in places]
        if found := next(filter(os.path.isfile, paths), None):
            yield found
