"""What makes a native build hit or miss, with real compilers. A wrong hit shows as a wrong value."""

import ctypes
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from farm.core.loaded_files import digest_of
from farm.kernels.backend import CompileError
from farm.kernels.devices.cpu import device
from farm.kernels.native.compiling import compilers
from farm.kernels.native.compiling.build import built_library
from farm.kernels.native.compiling.headers import read_dependencies
from farm.kernels.native.context import building_for
from farm.store.cache.lookup import Miss
from registry import Target, Unsupported
from tests.files import write
from tests.kernels.native.builds import CPU, cache, needs_gcc, of_folder, of_text, outcome, script

__all__ = ["cache"]
pytestmark = [needs_gcc, pytest.mark.usefixtures("cache")]

SOURCE = '#include "a.h"\nint f(void) { return A; }\nconst char *file(void) { return __FILE__; }\n'
TREE = {
    "src/k.c": SOURCE,
    "second/a.h": '#include "../common/b.h"\n#define A B\n',
    "common/b.h": "#define B 1\n",
}
FOLDERS = {"include_folders": (Path("first"),), "flags": ("-I", "second")}


def test_a_copy_elsewhere_hits_and_starts_no_process(tmp_path, monkeypatch):
    first = built_library(of_folder(write(tmp_path / "one", TREE), **FOLDERS))
    moved = shutil.move(tmp_path / "one", tmp_path / "a folder, with $odd #signs")
    monkeypatch.setattr(compilers, "_known_versions", {})  # A new process knows no compiler.
    monkeypatch.setattr(subprocess, "Popen", None)
    second = built_library(of_folder(moved, **FOLDERS))
    assert (first.was_cached, second.was_cached, second.digest) == (False, True, first.digest)
    assert second.files == {str(moved / name): digest_of(moved / name) for name in TREE}
    (file := ctypes.CDLL(second.path).file).restype = ctypes.c_char_p
    assert file().endswith(b"/k.c") and bytes(tmp_path) not in second.path.read_bytes()


def test_edited_shadowing_and_removed_headers_are_noticed(tmp_path):
    build = of_folder(root := write(tmp_path / "a b", TREE), **FOLDERS)
    assert outcome(build) == (1, False)
    times = os.stat(root / "common/b.h")
    write(root, {"common/b.h": "#define B 2\n"})
    os.utime(root / "common/b.h", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert outcome(build) == (2, False)
    write(root, {"first/a.h": "#define A 3\n"})
    assert outcome(build) == (3, False)
    write(root, {"src/a.h": "#define A 4\n"})
    assert outcome(build) == (4, False)
    write(root, {"src/unrelated.h": "", "first/a.h": "#define A 5\n"})
    assert outcome(build) == (4, True)
    (root / "src/a.h").unlink()
    shutil.rmtree(root / "first")
    assert outcome(build) == (2, True)


@pytest.mark.parametrize(
    ("source", "fields", "new_file", "new_text"),
    [
        ('#if __has_include("x.h")\n#define V 2\n#endif', {}, "src/x.h", ""),
        ("#include NAME", {"macros": (("NAME", '"old.h"'),)}, "src/old.h", "#define V 2"),
        ("#include <stdio.h>", {}, "inc/features.h", "#include_next <features.h>\n#define V 2"),
        ("", {"flags": ("-include", "inc/old.h")}, "inc/old.h", "#define V 2"),
        ("", {"flags": ("@flags",)}, "flags", "-DV=2"),
        ('#include "ROOT/inc/old.h"', {}, "inc/old.h", "#define V 2"),
        ("#include <far.h>", {}, "path/far.h", "#define V 2"),
    ],
    ids=["has_include", "macro", "system", "forced", "flag file", "absolute", "CPATH"],
)
def test_other_ways_to_reach_a_file_are_covered(tmp_path, monkeypatch, source, fields, new_file, new_text):
    source = (
        source.replace("ROOT", str(tmp_path)) + "\n#ifndef V\n#define V 1\n#endif\nint f(void) { return V; }"
    )
    write(tmp_path, {"src/k.c": source, "inc/old.h": "", "flags": "-O1", "path/far.h": ""})
    monkeypatch.setenv("CPATH", str(tmp_path / "path"))
    build = of_folder(tmp_path, include_folders=(Path("inc"),), **fields)
    assert [outcome(build), outcome(build)] == [(1, False), (1, True)]
    write(tmp_path, {new_file: new_text + "\n"})
    assert outcome(build) == (2, False)


def test_a_static_library_is_part_of_the_key(tmp_path):
    write(tmp_path, {"src/k.c": "int g(void); int f(void) { return g(); }"})
    for value in (1, 2):
        write(tmp_path, {"lib/g.c": f"int g(void) {{ return {value}; }}"})
        subprocess.run("gcc -fPIC -c g.c && ar rcs libg.a g.o", shell=True, cwd=tmp_path / "lib", check=True)
        assert outcome(of_folder(tmp_path, link_flags=("-Llib", "-lg"))) == (value, False)


def test_each_ingredient_is_part_of_the_key(tmp_path, monkeypatch):
    def hits(build):
        try:
            with building_for(may_compile=False, target=device.host_target()):
                return built_library(build).was_cached
        except Miss:
            return False

    build = of_text("k.c", "int f(void) { return N; }", macros=(("N", "1"),), flags=("-march=native",))
    with building_for(target=device.host_target()):
        built_library(build)
    assert hits(build) and hits(replace(build, name="other"))
    changes = {
        "macros": (("N", "2"),),
        "flags": ("-O1",),
        "link_flags": ("-lm",),
        "versions": (("torch", "9"),),
    }
    assert not any(hits(replace(build, **{name: value})) for name, value in changes.items())
    newer = script(tmp_path / "newer", "echo cc 99.1")
    for variable, value in {"CC": newer, "CPATH": "/x", "COMPILER_PATH": "/x"}.items():
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert not hits(build), variable
    monkeypatch.setattr(device, "host_cpu", lambda: "another CPU")
    assert not hits(build)
    for target, reason in ((CPU, "-march=native"), (Target("cpu", "other-default"), "not for other-default")):
        with building_for(target=target), pytest.raises(Unsupported, match=reason):
            built_library(build)


@pytest.mark.parametrize("edited", ["src/k.c", "src/named_by_macro.h"])
def test_an_edit_during_a_build_is_not_stored_under_the_wrong_key(tmp_path, monkeypatch, edited):
    files = {"src/k.c": "#include H\nint f(void) { return V * 1; }", "src/named_by_macro.h": "#define V 1\n"}
    write(tmp_path, files | {"once": ""})
    edit = f"rm {tmp_path}/once 2>/dev/null && sed -i s/1/2/ {tmp_path}/{edited}"
    monkeypatch.setenv(
        "CC", script(tmp_path / "cc", f'gcc "$@" || exit\n[ "$1" = --version ] || {{ {edit}; }}\nexit 0')
    )
    build = of_folder(tmp_path, macros=(("H", '"named_by_macro.h"'),))
    assert [outcome(build), outcome(build)] == [(2, False), (2, True)]
    write(tmp_path, files)
    assert outcome(build) == (1, False)


def test_a_file_that_never_rests_is_refused(tmp_path, monkeypatch, cache):
    write(tmp_path, {"src/k.c": "int f;"})
    monkeypatch.setenv("CC", script(tmp_path / "cc", f'echo >> {tmp_path}/src/k.c; exec gcc "$@"'))
    with pytest.raises(CompileError, match=r"k\.c kept changing"):
        built_library(of_folder(tmp_path))
    assert cache.native.names() == []


def test_the_compilers_list_of_headers_is_read_whatever_their_names(tmp_path):
    rng = random.Random(0)
    names = [f"{n}{''.join(rng.choices('ab #$:%é=', k=rng.randrange(12)))}.h" for n in range(60)]
    write(tmp_path, dict.fromkeys(names, "") | {"k.c": "".join(f'#include "{name}"\n' for name in names)})
    rule = subprocess.check_output(["gcc", "-MM", "-MP", "k.c"], cwd=tmp_path).decode(
        sys.getfilesystemencoding()
    )
    assert read_dependencies(rule) == ["k.c", *names]
