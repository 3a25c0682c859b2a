"""A resumed run keeps its rows only while the files that their kernels loaded are unchanged."""

import socket

import pytest

import farm as api
from farm.core.loaded_files import digest_of, files_of
from farm.kernels.outdated_files import outdated_files
from tests.command_line import QUICK, ROOT, farm
from tests.files import write

FILES = {
    "list.txt": "gemm -m 8 -n 8 -k 8\n",
    "plugin.py": """
import ctypes, functools, json, pathlib, subprocess
from registry import implementation

HERE = pathlib.Path(__file__).resolve().parent

@functools.cache
def factor():
    subprocess.run(["gcc", "-shared", "-fPIC", HERE / "csrc/one.c", "-o", HERE / "built.so"], check=True)
    return ctypes.CDLL(str(HERE / "built.so")).one() * json.loads((HERE / "scale.json").read_text())

@implementation("gemm", name="mine")
def build(signature, target):
    import far_ops
    return lambda a, b: far_ops.product(a, b) * factor()
""",
    "far/far_ops/__init__.py": "def product(a, b):\n    return a @ b * 1\n",
    "csrc/one.c": '#include "one.h"\nint one(void) { return ONE * 1; }\n',
    "csrc/one.h": "#define ONE 1\n",
    "scale.json": "1\n",
}
LOADED = [name for name in FILES if name not in ("list.txt", "plugin.py")]
RUN = ("run", "list.txt", "--plugin", "plugin.py", "--name", "r", "--resume", "--workers", 1, *QUICK)


def resume(folder, expect, modules="far"):
    return farm(*RUN, cwd=folder, env={"PYTHONPATH": f"{ROOT}:{folder / modules}"}, expect=expect).stderr


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    write(folder, FILES)
    resume(folder, expect=0)
    return folder


@pytest.mark.slow
def test_the_row_has_every_file_that_the_kernel_loaded(finished):
    (row,) = api.load(finished / "results" / "r").to_dict("records")
    names = (*LOADED, "plugin.py", "built.so")
    assert files_of(row) == {str(finished / name): digest_of(finished / name) for name in names}


@pytest.mark.slow
def test_edits_are_refused_by_name_and_the_run_goes_on_once_they_are_undone(finished):
    write(finished, {name: FILES[name].replace("1", "2") for name in LOADED})
    errors = resume(finished, expect=2)
    write(finished, FILES)
    assert all(name in errors for name in LOADED)
    (finished / "built.so").unlink()
    resume(finished, expect=0)


@pytest.mark.slow
def test_another_copy_of_a_module_on_the_import_path_is_refused(finished):
    write(finished, {"other/far_ops/__init__.py": "def product(a, b):\n    return a @ b + 1\n"})
    assert "other/far_ops/__init__.py" in resume(finished, expect=2, modules="other")


@pytest.mark.slow
def test_rows_from_another_machine_are_checked_by_a_slot(finished, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "a-coordinator-elsewhere")
    monkeypatch.setattr("farm.engine.resuming.outdated_files", lambda *arguments, **options: [])
    monkeypatch.chdir(finished)
    write(finished, {"scale.json": "2"})
    settings = {"name": "r", "resume": True, "workers": 1, "min_time": 0, "max_time": 0, "min_samples": 2}
    with pytest.raises(api.FarmError, match=r"scale\.json"):
        api.run(["list.txt"], plugin=["plugin.py"], **settings)
    write(finished, FILES)


def test_a_removed_source_is_outdated_but_a_cleaned_build_folder_is_not(tmp_path):
    files = {str(tmp_path / name): "0" * 16 for name in ("kernel.cu", "kernel.so", "build/table.bin")}
    assert outdated_files(files, [], follows_imports=True) == [str(tmp_path / "kernel.cu")]
