"""Builds kernels in this process, and watches the compilers that other processes launch."""

import importlib.util
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
import torch

from farm.kernels.backend import Program
from farm.kernels.backends import backend_named, pipeline_for
from farm.kernels.devices.cpu.device import host_target
from farm.kernels.knobs import split_config
from registry.implementations import select
from tests.checks import checked_call, only_case

needs_iree = pytest.mark.skipif(
    not importlib.util.find_spec("iree"), reason="the iree extra is not installed"
)


@torch.no_grad()
def compiled(backend, command, folder, *, knobs=None, function=None, target=None):
    """The pipeline and the program whose artifact is now in the folder. Knobs go by their bare names."""
    signature, target = only_case(command), target or host_target()
    config = {f"{backend}.{name}": value for name, value in (knobs or {}).items()}
    _, _, knobs = split_config(config, backend_named(backend), signature, target)
    program = Program(signature, function or select(signature, target)[1], knobs)
    pipeline = pipeline_for(backend_named(backend), target, 1)
    pipeline.compile(program, folder)
    return pipeline, program


@torch.no_grad()
def checked(backend, command, device="cpu", **options):
    """Compiles, moves the artifact, loads it and checks it. Gives its digest, or raises `Mismatch`."""
    with tempfile.TemporaryDirectory() as scratch:
        (first := Path(scratch, "first")).mkdir()
        pipeline, program = compiled(backend, command, first, **options)
        moved = first.rename(first.with_name("moved"))
        checked_call(program.signature, kernel=pipeline.load(program, moved), device=device)
        return pipeline.digest(moved)


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Launches:
    """Stands in front of the real compilers, so that the count owes nothing to farm or Inductor."""

    def __init__(self, folder):
        folder.mkdir()
        self._log = folder / "log"
        tools = {"g++": shutil.which("g++")}
        if importlib.util.find_spec("iree"):
            from iree.compiler.tools.binaries import find_tool

            tools["iree-compile"] = find_tool("iree-compile")
        for name, real in tools.items():
            log = shlex.quote(str(self._log))
            write_script(folder / name, f'echo {name} "$@" >> {log}\nexec {shlex.quote(real)} "$@"')
        self.env = {
            "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
            "IREE_TOOL_PATH": str(folder),
            "CXX": "g++",
        }

    def take(self):
        """The names of the compilers launched since the last call. Version and preprocessor probes do not count."""
        calls = [line.split() for line in self._log.read_text().splitlines()] if self._log.exists() else []
        self._log.unlink(missing_ok=True)
        return [name for name, *words in calls if name != "g++" or ("-o" in words and "-E" not in words)]
