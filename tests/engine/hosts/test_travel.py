"""A plugin's files and variables reach nodes that share no disk with the coordinator."""

import json
import shutil
import subprocess

import pytest

from farm.core.loaded_files import digest_of
from farm.store.location import open_location
from farm.store.runs.reading import read_rows
from tests.command_line import farm
from tests.files import write

pytestmark = pytest.mark.slow

CASES = "".join(f"gemm -m {size} -n 4 -k 4\n" for size in (4, 5))
QUICK = ("--device", "cpu", "--max-time", "0.01", "--implementation", "mine")
PLUGIN = """
import ctypes, os
from pathlib import Path
from farm.kernels.fingerprint import fingerprint
from registry import Unsupported, implementation
import tables

HERE = Path(__file__).resolve().parent

@implementation("gemm", name="mine")
def build(case, target):
    import outside
    seen = [
        ctypes.CDLL(str(HERE / "build" / "libouter.so")).outer(),
        tables.first(),
        outside.VALUE,
        Path("settings.txt").read_text(),
        Path(os.environ["MY_TABLE"]).read_text(),
        *map(os.environ.get, ["MY_MODE", "MY_UNSET", "MY_API_TOKEN", "TRITON_DEBUG"]),
    ]
    raise Unsupported(f"{seen} {fingerprint(lambda: (HERE, tables.first, outside.VALUE))}")
"""
PROJECT = {
    "cases.txt": CASES,
    "settings.txt": "cwd",
    "named.csv": "variable",
    "python/outside.py": "VALUE = 'import'\n",
    "kernels/k.py": PLUGIN,
    "kernels/tables/__init__.py": (
        "import pathlib\ndef first():\n    return next(pathlib.Path(__file__).parent.glob('*.csv')).read_text()\n"
    ),
    "kernels/tables/a.csv": "package",
    "kernels/tables/.env": "private",
    "python/far_plugin-1.dist-info/METADATA": "Name: far_plugin\nVersion: 1\n",
    "python/far_plugin-1.dist-info/entry_points.txt": "[farm.plugins]\nfar = far_plugin\n",
    "python/far_plugin/__init__.py": "import pkgutil\nassert pkgutil.get_data(__name__, 'data') == b'installed'\n",
    "python/far_plugin/data": "installed",
    "kernels/unrelated.bin": "private",
    "kernels/inner.c": '#include "value.h"\nint inner(void) { return VALUE; }\n',
    "kernels/value.h": "#define VALUE 42\n",
    "kernels/outer.c": "int inner(void);\nint outer(void) { return inner(); }\n",
}


def rows_of(run):
    return read_rows(open_location(str(run)), ["status", "message", "loaded_files", "host"]).to_pylist()


def copies_on(nodes):
    files = (file for node in nodes for file in node.path("/tmp").glob("farm-files-*/*/files/**/*"))
    return {file: file.stat().st_ctime_ns for file in files if file.is_file()}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_plugin_sees_on_the_nodes_what_it_sees_on_one_machine(own_hosts, tmp_path):
    write(tmp_path, PROJECT)
    script = (
        "mkdir build lib && cc -shared -fPIC inner.c -o lib/libinner.so && "
        "cc -shared -fPIC outer.c -o build/libouter.so -Llib -linner -Wl,-rpath,'$ORIGIN/../lib'"
    )
    subprocess.run(["sh", "-c", script], cwd=tmp_path / "kernels", check=True)
    (node,) = own_hosts.add_nodes(1, cpus=2, env={"MY_MODE": "node's", "MY_UNSET": "own"})
    write(node.path(tmp_path), dict.fromkeys(["settings.txt", "named.csv", "kernels/tables/a.csv"], "node's"))
    variables = {"MY_MODE": "fast", "MY_TABLE": "named.csv", "TRITON_DEBUG": "0"}
    variables["PYTHONPATH"] = f"{own_hosts.head.env['PYTHONPATH']}:{tmp_path}/python"
    command = ("run", "cases.txt", "--plugin", "kernels/k.py", *QUICK)
    on_cluster = {"cwd": tmp_path, "env": variables | {"MY_API_TOKEN": "hunter2-hunter2"}, "expect": None}

    done = own_hosts.farm(*command, "--name", "far", **on_cluster)
    far = rows_of(tmp_path / "results/far")
    assert "[42, 'package', 'import', 'cwd', 'variable', 'fast', 'own', None, '0']" in far[0]["message"]
    assert node.name in done.stderr and "MY_API_TOKEN is not set there" in done.stderr
    assert "a plugin reads MY_UNSET, which is own there but unset here" in done.stderr
    alike = variables | {"MY_UNSET": "own"}
    farm(*command, "--name", "near", "--workers", "1", cwd=tmp_path, env=alike, expect=done.returncode)
    near = rows_of(tmp_path / "results/near")
    assert {row["message"] for row in far} == {row["message"] for row in near}
    assert {row["loaded_files"] for row in far} == {row["loaded_files"] for row in near}
    header = tmp_path / "kernels/value.h"
    assert json.loads(far[0]["loaded_files"])[str(header)] == digest_of(header)

    copies = copies_on([node])
    assert [file.name for file in copies].count("libinner.so") == 1
    assert b"private" not in {file.read_bytes() for file in copies}
    own_hosts.farm(*command, "--name", "far", "--resume", **on_cluster)
    assert copies_on([node]) == copies
    header.write_text("#define VALUE 43\n")
    refused = own_hosts.farm(*command, "--name", "far", "--resume", **on_cluster | {"expect": 2})
    assert f"loaded {header}, which has changed" in refused.stderr


def test_what_a_node_lacks_is_named_before_any_work(hosts, tmp_path):
    plugin = f"""
from registry import Unsupported, implementation

@implementation("gemm", name="mine")
def build(case, target):
    try:
        import only_here
        open("{tmp_path}/weights.bin")
    except (ImportError, OSError):
        raise Unsupported("quietly")
"""
    write(
        tmp_path, {"cases.txt": CASES, "k.py": plugin, "weights.bin": "1", "site-packages/only_here.py": ""}
    )
    variables = {"PYTHONPATH": f"{hosts.head.env['PYTHONPATH']}:{tmp_path}/site-packages"}
    command = ("run", "cases.txt", "--plugin", "k.py", *QUICK, "--wait", "0")
    done = hosts.farm(*command, cwd=tmp_path, env=variables, expect=2)
    assert f"node1: it lacks the package only_here and the path {tmp_path}/weights.bin" in done.stderr
    done = hosts.farm(*command, cwd=tmp_path, env={"FARM_FILES_GIB": "1e-9"}, expect=2)
    assert "cannot send the files of k.py to the nodes" in done.stderr
