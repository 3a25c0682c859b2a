"""What share of a program's time a capture stands for."""

import json
from dataclasses import asdict

import pytest
import torch

import farm
from farm.cli.summary import print_summary
from farm.commands.common import open_run
from farm.core.errors import FarmError
from farm.inputs.capture.trace import capture_trace
from tests.command_line import farm as command
from tests.synthetic_runs import KIND, row, write_run


def op(name, number, start, dims):
    lists = {"Input Dims": dims, "Input type": ["float"] * len(dims), "Concrete Inputs": [""] * len(dims)}
    lists |= {"Input Strides": [[each[1], 1] for each in dims], "External id": number}
    return {
        "ph": "X",
        "cat": "cpu_op",
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": start,
        "dur": 10,
        "args": lists,
    }


def launch(call, kernel, number, time, owner=None):
    args = {"correlation": number} | ({"External id": owner} if owner else {})
    both = (("cuda_runtime", call, 1), ("kernel", kernel, time))
    return [
        {"ph": "X", "cat": kind, "name": name, "ts": 0, "dur": dur, "args": args} for kind, name, dur in both
    ]


def test_a_trace_says_what_it_lacks_and_the_list_carries_that_on(tmp_path):
    events = [
        *(
            op("aten::mm", 1, 0, [[4, 8], [8, 6]]),
            op("aten::t", 2, 20, [[4, 8]]),
            op("aten::zero_", 3, 40, [[4, 8]]),
        ),
        *launch("cudaLaunchKernel", "gemm", 1, 100, owner=1),
        *launch("cudaLaunchKernel", "fill", 2, 50, owner=3),
        *launch("cudaGraphLaunch", "gemm", 3, 600, owner=1),
        *launch("cuLaunchKernel", "fused_moe", 4, 150),
        *launch("cudaLaunchKernel", "ncclDevKernel_AllReduce", 5, 100, owner=3),
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    found = capture_trace(tmp_path / "trace.json")
    assert found.coverage == pytest.approx(0.1) and [name for name, _ in found.left_out] == ["aten::zero_"]
    assert [line.partition(";")[0] for line in found.missing()] == [
        "60.0% is graph replays",
        "15.0% is kernels launched outside any op",
        "10.0% is communication",
        "5.0% is aten::zero_",
    ]
    done = command("capture", "trace.json", "-o", "list.txt", cwd=tmp_path)
    assert "warning: the list stands for only 10.0%" in done.stderr and "--enforce-eager" in done.stderr
    assert farm.parse(tmp_path / "list.txt").inputs[0].coverage == 0.1


def test_a_models_coverage_is_of_its_ops_time():
    class Sampler(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.poisson(torch.empty(2000, 2000).fill_(9))[0, 0]

    assert farm.capture(torch.nn.Linear(8, 8), torch.randn(2, 8), backward=False).coverage == 1
    found = farm.capture(Sampler(8, 8), torch.randn(2, 8), backward=False)
    assert found.coverage < 0.5 and "aten::poisson" in found.missing()[0]
    assert farm.Capture().coverage is None


@pytest.mark.parametrize("device", [KIND, "Another GPU"])
def test_a_runs_summary_repeats_the_coverage_and_the_traces_time_on_the_same_device(tmp_path, capsys, device):
    events = [op("aten::mm", 1, 0, [[4, 8], [8, 6]]), *launch("cudaLaunchKernel", "gemm", 1, 123, owner=1)]
    trace = {"deviceProperties": [{"id": 0, "name": device}], "traceEvents": events}
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    capture_trace(tmp_path / "trace.json").write(tmp_path / "list.txt")
    workload = farm.parse(tmp_path / "list.txt")
    (case,) = workload.cases
    rows = [row(case.command, 150, key=case.key, op="aten::mm")]
    print_summary(
        open_run(write_run(tmp_path / "run", rows, inputs=[asdict(each) for each in workload.inputs]))
    )
    printed = capsys.readouterr().out
    assert "covers 100.0%" in printed and "mm f32 4x8 @ 8x6" in printed
    assert ("123 us" in printed) == (device == KIND)


def test_times_since_1970_are_read_and_those_past_64_bits_are_refused(tmp_path):
    def captured(start):
        (tmp_path / "trace.json").write_text(json.dumps([op("aten::mm", 1, start, [[4, 4], [4, 4]])]))
        return capture_trace(tmp_path / "trace.json")

    assert str(captured(1_800_000_000_000_000)) == str(captured(0))
    with pytest.raises(FarmError, match="numbers for ts and dur"):
        captured(10**16)
