"""What farm finds that a plugin needs, without running it."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from farm.core.settings import PRIVATE_RAY_VARIABLE, Settings
from farm.engine.shipping.source import LocalFiles
from farm.engine.slot_setup import common_setup
from farm.kernels.plugin_sources import plugin_files
from farm.kernels.plugins import plugins_loaded

PLUGIN = '''
"""See notes.txt."""
import os, shutil, subprocess
from pathlib import Path
import pytest

HERE = Path(__file__).parent
FILES = ["tables/", "results/", "venv/"]

def build(size):
    import psutil
    subprocess.run(["make", "-C", HERE])
    open(HERE / "weights" / f"w{size}.bin"), open(os.path.join(HERE, "..", "shared", "x.dat"))
    open(Path(__file__).with_suffix(".cu")), open("in_cwd.csv"), open(HERE / ".env"), open("ABSOLUTE")
    print("big", os.environ.get("MODE"), os.getenv("OTHER"), shutil.which("sh"), shutil.which("not-here"))
    try:
        import pyarrow, not_installed
    except ImportError:
        pass

if __name__ == "__main__":
    import ray
    open("demo.txt")
'''
TRAVELLING = {
    "p/k.cu": '#include "detail/tile.cuh"\nauto v = getenv("NATIVE_MODE");',
    "p/include/detail/tile.cuh": "",
    "p/Makefile": "lib.so: part.o",
    "p/part.c": "",
    "p/weights/w8.bin": "",
    "shared/x.dat": "",
    "in_cwd.csv": "",
}
STAYING = [
    "p/notes.txt",
    "p/demo.txt",
    "p/.env",
    "p/big/x",
    "p/weights/other.bin",
    "p/venv/pyvenv.cfg",
    "fixed.bin",
]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(folder)


def named_by(plugin):
    return {os.path.relpath(path) for path in plugin.needs.bundle.paths}


def test_only_what_a_plugin_names_travels():
    fixed = os.path.abspath("fixed.bin")
    write(
        TRAVELLING
        | dict.fromkeys(STAYING, "")
        | {"p/k.py": PLUGIN.replace("ABSOLUTE", fixed), "p/tables/a": ""}
    )
    (plugin,) = plugin_files(["p/k.py"])
    assert named_by(plugin) == {*TRAVELLING, "p/k.py", "p/tables"}
    assert plugin.needs.fixed_files == {fixed}
    assert plugin.needs.variables == {"MODE", "OTHER", "NATIVE_MODE"}
    assert plugin.needs.packages == {"pytest": False, "psutil": False, "pyarrow": True}
    assert plugin.needs.programs["sh"] and "not-here" not in plugin.needs.programs


def test_modules_outside_the_plugins_folder_travel_with_their_files(monkeypatch):
    write(
        {
            "p/k.py": "import on_path, above",
            "above.py": "",
            "lib/on_path.py": "open('t.bin')",
            "lib/t.bin": "",
        }
    )
    monkeypatch.syspath_prepend("lib")
    (plugin,) = plugin_files(["p/k.py"])
    assert named_by(plugin) == {"p/k.py", "above.py", "lib/on_path.py", "lib/t.bin"}
    assert plugin.needs.import_roots == {"on_path": os.path.abspath("lib")}


def test_a_plugin_in_the_home_folder_does_not_bring_it_along(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    source = (
        "import os\nos.listdir('.'), os.listdir('../b'), glob('*.json'), open('.ssh/work.txt'), open(f'{x}')"
    )
    write({"k.py": source, "diary.json": "", ".ssh/work.txt": ""})
    assert named_by(*plugin_files(["k.py"])) == {"k.py"}


def test_a_label_that_looks_like_a_pattern_brings_nothing_along():
    source = """
def build(labels, a, b):
    labels.append("notes"), os.path.join(a, f"D{b}"), open(f"{a}_{b}"), sys.path.append("lib"), open(f"part{b}")
"""
    write({"p/k.py": source, "p/lib/x": "", "p/part0": ""})
    write(dict.fromkeys(["Documents/letter", "p/my_diary", "notes/today"], "private"))
    assert named_by(*plugin_files(["p/k.py"])) == {"p/k.py", "p/lib", "p/part0"}


def test_folders_are_searched_only_for_a_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    write({"k.py": "TABLE = 't.bin'", "t.bin": ""})
    joined = SimpleNamespace(embedded=False, serve_files=lambda: LocalFiles(1000))
    with plugins_loaded(settings := Settings(plugin=("k.py",))) as plugins:
        assert plugins[-1].needs is None
        setup = common_setup(settings, plugins, "cpu", joined, None)
    assert named_by(setup.plugins[-1]) == {"k.py", "t.bin"}
    assert setup.plugins[-1].needs.bundle in setup.travel.bundles


def test_a_file_that_a_plugin_only_writes_does_not_travel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("calls.log", "direct.txt", "method.txt", "state.txt", "input.txt"):
        Path(name).write_text("from an earlier run")
    Path("k.py").write_text(
        "import os, pathlib\n"
        "HERE = pathlib.Path(__file__).parent\n"
        "CALLS = HERE / os.environ.get('LOG_NAME', 'calls.log')\n"
        "STATE = HERE / 'state.txt'\n"
        "def build():\n"
        "    CALLS.open('a'), open('direct.txt', mode='w'), (HERE / 'method.txt').write_text('')\n"
        "    STATE.write_text(STATE.read_text()), open('input.txt', 'rb')\n"
    )
    (plugin,) = plugin_files(["k.py"])
    assert {Path(path).name for path in plugin.needs.bundle.paths} == {"k.py", "state.txt", "input.txt"}
    assert "LOG_NAME" in plugin.needs.variables


def test_files_travel_if_the_program_has_joined_a_cluster_by_itself(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: True))
    assert not Settings().runs_here
    monkeypatch.setenv(PRIVATE_RAY_VARIABLE, "1")
    assert Settings().runs_here
