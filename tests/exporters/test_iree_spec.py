import subprocess

import pytest
import torch

import farm as api
from farm.kernels.devices.cpu.device import host_target
from tests.compilers import needs_iree
from tests.databases import entry, write_database

pytestmark = [pytest.mark.slow, needs_iree]

TILES = {"iree.tile": "6x64", "iree.block": "96x64", "iree.unroll": 4}
GEMM = "gemm -m 192 -n 128 -k 32"
SAME_OP = """aten::mm "[[192, 32], [32, 128]]" "['float', 'float']" "[[32, 1], [128, 1]]" "['', '']" """
CONV = "conv -c 8 -H 14 -W 14 -k 32 -y 3 -x 3"


def winner(command, config, **changes):
    return entry(command, config, backend="iree", default_backend="iree", **changes)


class Model(torch.nn.Module):
    def forward(self, x, w, bias):
        return torch.relu(x @ w + bias)


def stock_compile(folder, *flags):
    from iree.compiler.extras.fx_importer import FxImporter
    from iree.compiler.tools.binaries import find_tool

    importer = FxImporter()
    inputs = torch.zeros(192, 32), torch.zeros(32, 128), torch.zeros(128)
    importer.import_frozen_program(torch.export.export(Model(), inputs))
    cpu = "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu"
    command = [find_tool("iree-compile"), "-", *cpu.split(), "--iree-llvmcpu-target-cpu=host", *flags]
    return subprocess.check_output(command, input=str(importer.module).encode(), cwd=folder)


def test_a_spec_holds_what_it_can_and_stock_iree_applies_it_to_another_model(tmp_path, caplog):
    database = write_database(
        tmp_path / "db.json",
        winner(GEMM, TILES, count=2),
        winner(f"{CONV} -n 2 -F 1", {"iree.tile": "4x64"}),
        winner(SAME_OP, {"iree.tile": "8x32"}),
        winner(f"{CONV} -n 1 -F 1", {"iree.tile": "4x64"}),
        winner(f"{CONV} -n 2 -F 2", {"iree.rewrite": "matmul"}),
        entry("gemm -m 3 -n 3 -k 3"),
        winner("gemm -m 5 -n 5 -k 5", {}, verdict="tie"),
    )
    api.export(database, tmp_path / "spec.mlir")
    spec = (tmp_path / "spec.mlir").read_text()
    assert spec.count("transform.named_sequence @match_") == 2
    for reason in (
        "cannot tell its op",
        "-n 1 -c 8",
        "needs iree.rewrite=matmul",
        "runs on eager",
    ):
        assert reason in caplog.text and reason in spec
    assert "-m 5" not in caplog.text

    flag = "--iree-codegen-tuning-spec-path=spec.mlir"
    configured = stock_compile(tmp_path, flag, "--compile-to=executable-configurations").decode()
    assert "vector_common_parallel = [6, 64, 0]" in configured
    assert stock_compile(tmp_path, flag) != stock_compile(tmp_path)


def test_an_entry_that_matches_nothing_is_found_out(tmp_path, monkeypatch, caplog):
    from farm.kernels.backends.iree import tiling

    matcher = tiling._matcher
    monkeypatch.setattr(tiling, "_matcher", lambda op: matcher(op).replace("192x", "191x"))
    with pytest.raises(api.FarmError, match="can express none of the 1 winner"):
        api.export(
            write_database(tmp_path / "db.json", winner(GEMM, TILES)), tmp_path / "s", format="iree-spec"
        )
    assert "does not apply its entry" in caplog.text
    assert not (tmp_path / "s").exists()


def test_a_spec_never_mixes_targets(tmp_path):
    targets = [winner(GEMM, TILES, target=name) for name in ("cpu:x86_64-avx2", "rocm:gfx942")]
    database, spec = write_database(tmp_path / "db.json", *targets), tmp_path / "spec.mlir"
    with pytest.raises(api.FarmError, match="choose from cpu:x86_64-avx2, rocm:gfx942 with --target"):
        api.export(database, spec)
    with pytest.raises(api.FarmError, match="no entry is for sm_80"):
        api.export(database, spec, target="sm_80")
    api.export(database, spec, target="x86_64-avx2")
    assert "for cpu:x86_64-avx2" in spec.read_text()
    spec.write_text(f"{spec.read_text()}// My own rule\n")
    with pytest.raises(api.FarmError, match="was edited"):
        api.export(database, spec, target="x86_64-avx2")
    assert ("x86-64-v3" in spec.read_text()) == (host_target().arch != "x86_64-avx2")


def test_a_spec_is_not_replaced_by_one_that_lacks_its_op_or_gains_less(tmp_path):
    def export(*winners):
        api.export(write_database(tmp_path / "db.json", *winners), tmp_path / "spec.mlir")

    export(winner(GEMM, TILES))
    for poorer in (winner(GEMM, {"iree.tile": "8x32"}, gain=1.2), winner("gemm -m 96 -n 128 -k 32", TILES)):
        with pytest.raises(api.FarmError, match="it has 1 rule"):
            export(poorer)
    export(winner(GEMM, {"iree.tile": "8x32"}, gain=3.0))
    with pytest.raises(api.FarmError, match="changed since it was tuned"):
        export(winner(GEMM, TILES, versions={"iree": "1.0"}))
