"""Kernels for GPUs that are not here, built on CPU slots."""

import pytest

import farm as api
from registry import Target, Unsupported, ops, parse_command
from registry.implementations import select
from registry.ops.aten.calls import map_call
from registry.ops.aten.notation import Operand
from registry.tensors import layout_strides
from tests.command_line import ROOT, farm, json_lines

pytestmark = pytest.mark.slow


def test_iree_compiles_a_shipped_case_of_each_op_for_both_vendors(tmp_path):
    pytest.importorskip("iree.compiler")
    cases = api.parse(sorted(ROOT.glob("workloads/*.txt"))).cases
    chosen = {case.signature.op: case.command for case in cases}
    (tmp_path / "list.txt").write_text("\n".join(chosen.values()))
    targets = ("--target", "gfx942", "--target", "sm_90")
    done = farm("cache", "build", "list.txt", *targets, "--format", "json", cwd=tmp_path)
    rows = json_lines(done.stdout)
    assert len(rows) == 2 * len(chosen)
    failed = {
        (row["status"], row["target"], row["command"].split()[1]) for row in rows if row["status"] != "ok"
    }
    assert failed <= {("unsupported", "cuda:sm_90", "groupnorm")}


@pytest.mark.parametrize("op", [op for op in ops() if op.examples], ids=lambda op: op.name)
def test_no_builder_needs_the_gpu_that_it_builds_for(op):
    built = 0
    for case in (each for line in op.examples for each in parse_command(line)):
        try:
            built += callable(select(case, Target("cuda", "sm_90"))[1])
        except Unsupported:
            continue
    assert built or op.name == "aten::"  # a CPU build of torch knows no GPU kernel of any ATen op


@pytest.mark.parametrize(("vendor", "reserve"), [("cudnn", [Operand("uint8", (0,), (1,))]), ("miopen", [])])
def test_a_vendors_batch_norm_gradient_becomes_the_case_that_runs_that_kernel(vendor, reserve):
    shape = (4, 8, 5, 6)
    image, channels = Operand("float16", shape, layout_strides(shape, "NHWC")), Operand("float32", (8,), (1,))
    (case,) = map_call(
        f"aten::{vendor}_batch_norm_backward", [image, image, *[channels] * 5, 1e-5, *reserve]
    ).cases
    assert case.command() == "MIOpenDriver bnormfp16 -n 4 -c 8 -H 5 -W 6 -m 1 -F 0 -b 1 -s 1 -L NHWC"
