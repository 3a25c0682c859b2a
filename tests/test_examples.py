"""The plugins that the docs show."""

import farm as api
from tests.command_line import QUICK, ROOT, farm
from tests.faults import write_list


def test_an_implementation_and_an_op_from_plugins_run_on_workers(tmp_path):
    lines = [
        "gemm -m 130 -n 8 -k 8",
        "gemm -m 130 -n 8 -k 8 -C 1 -b 2",
        "gemm -m 4 -n 4 -k 4 -F 2",
        "cumsumfp16 -r 3",
    ]
    plugins = ("--plugin", ROOT / "examples/blocked_gemm.py", "--plugin", ROOT / "examples/cumsum_op.py")
    farm("run", write_list(tmp_path, lines), *plugins, "--device", "cpu", "--name", "r", *QUICK, cwd=tmp_path)
    assert api.load(tmp_path / "results" / "r")[
        ["op", "implementation", "config", "status"]
    ].values.tolist() == [
        ["gemm", "blocked", '{"block": 64}', "ok"],
        ["gemm", "blocked", '{"block": 64}', "ok"],
        ["gemm", "torch", "{}", "ok"],
        ["cumsum", "torch", "{}", "ok"],
    ]
