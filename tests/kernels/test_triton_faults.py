"""Tests the search for stray accesses, wrapped offsets and configs that cannot launch."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.command_line import ROOT, process_options

pytestmark = pytest.mark.slow

pytest.importorskip("triton")

FAULTS = {
    "load": "loads past the end of x, at 4 offsets from 8 to 11 (its shape is [8]",
    "store": "stores past the end of x",
    "add": "atomically updates past the end of x",
    "swap": "atomically updates past the end of x, at offset 8",
    "before": "loads before the start of x, at offset -1",
    "gaps": "loads in the gaps of x, at offset 3",
    "farm.check load": "past the end of x, at offset 7 (its shape is [7], with strides [1]); torch.Size([7])",
    "farm.check store": "stores past the end of out, at offset 7",
    "farm.check caught": "mismatch: add_one (triton_faults.py:",
    "narrow": "at offset -2,147,483,648 instead of 2,147,483,648",
    "late cast": "at offset -2,147,483,648 instead of 2,147,483,648",
    "divided": "at offset -2,147,483,648",
    "custom op": "a 32-bit offset overflows",
    "zeroed": "a 32-bit offset overflows: copy_rows (triton_faults.py:",
}
NO_FAULTS = (
    *("inside", "masked", "transposed", "interleaved", "table", "farm.check masked", "descriptors"),
    *("wide", "hash", "random", "loop", "largest that fits", "reads values"),
)


def test_faulty_kernels_are_named_and_honest_ones_pass():
    """One process runs them all, since Triton reads TRITON_INTERPRET when it is first imported."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.triton_faults"],
        cwd=ROOT,
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout)

    assert {name: said[name] for name, words in FAULTS.items() if words not in said[name]} == {}
    assert {name: said[name] for name in NO_FAULTS if said[name]} == {}
    assert said["written"] == 0
    assert said["grown KiB"] < 2**20  # One tensor has 8 GiB.

    assert len(said["configs"]) == 4, (said["configs"], done.stderr)
    odd_block, many_warps, many_stages, tall_grid = said["configs"]
    assert odd_block.startswith("square with K=24;")
    assert "power of 2" in odd_block
    assert many_warps.endswith("num_warps=64: it needs 2,048 threads, and the limit is 1,024")
    assert many_stages.endswith("bytes of shared memory, and the limit is 101,376")
    assert tall_grid == "deep_product: axis 1 of its grid has 70,000 programs, and the limit is 65,535"


FORGETS_THE_INTERPRETER = """
import os, torch, triton, triton.language as tl, farm

def total(x, out):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 8))))

def kernel(x):
    triton.jit(total)[(1,)](x, out := x.new_empty(()))
    return out

for os.environ["TRITON_INTERPRET"] in "01":
    print(farm.check(kernel, torch.sum, (torch.randn(8),), device="cpu"))
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton would find the GPU")
def test_an_interpreter_that_is_off_or_turned_on_too_late_gets_advice(tmp_path):
    (script := tmp_path / "forgets.py").write_text(FORGETS_THE_INTERPRETER)
    said = subprocess.check_output(
        [sys.executable, script], **process_options(tmp_path, {"TRITON_INTERPRET": "0"})
    )
    off, late = said.splitlines()
    assert off.startswith("error: Triton finds no GPU") and "set TRITON_INTERPRET=1" in off
    assert late.startswith("error: TRITON_INTERPRET=1 was set too late")
