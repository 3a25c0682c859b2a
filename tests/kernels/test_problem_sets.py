"""Sets of our own, in the published forms."""

import json

import pytest
import torch

import farm
from farm.core.checks import Mismatch
from farm.core.settings import Settings
from farm.kernels.plugins import plugins_loaded
from registry import Unsupported
from registry.implementations import select
from tests.checks import CPU, check, only_case
from tests.command_line import QUICK, ROOT, json_lines
from tests.command_line import farm as command
from tests.files import write

MODEL = """
import torch
class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer, self.drop = torch.nn.Linear(width, 6), torch.nn.Dropout()
    def forward(self, x, factor):
        return self.drop(self.layer(x)).tanh() * factor
def get_init_inputs():
    return [12]
def get_inputs():
    return [torch.randn(5, 12), 3.0]
"""
ANSWER = MODEL.replace("class Model", "class ModelNew")
PAGED = {
    "name": "paged-sum",
    "axes": {
        **{name: {"type": "var"} for name in ("rows", "pages", "used")},
        "width": {"type": "const", "value": 8},
        "ends": {"type": "expr", "expression": "rows + 1"},
    },
    "inputs": {
        "k_cache": {"shape": ["pages", "width"], "dtype": "bfloat16"},
        "kv_indptr": {"shape": ["ends"], "dtype": "int32"},
        "kv_indices": {"shape": ["used"], "dtype": "int32"},
        "factor": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"out": {"shape": ["rows", "width"], "dtype": "bfloat16"}},
    "reference": """
import torch
def run(k_cache, kv_indptr, kv_indices, factor):
    assert kv_indptr[-1].item() == len(kv_indices.unique())
    parts = kv_indices.split(kv_indptr.diff().tolist())
    return torch.stack([k_cache[each].float().sum(0) * factor for each in parts]).to(torch.bfloat16)
""",
}


def workload(**sources):
    absent = {"type": "safetensors", "path": "blob/a.safetensors", "tensor_key": "t"}
    inputs = {"kv_indptr": absent, "kv_indices": absent, "factor": {"type": "scalar", "value": 0.5}}
    inputs |= {"k_cache": {"type": "random"}} | dict.fromkeys(sources, absent)
    return json.dumps(
        {
            "definition": "paged-sum",
            "workload": {"axes": {"rows": 3, "pages": 20, "used": 11}, "inputs": inputs},
        }
    )


def solution(name, body, **spec):
    sources = [{"path": "main.py", "content": f"from plain import run as plain\n{body}"}]
    sources.append({"path": "plain.py", "content": PAGED["reference"]})
    spec = {"languages": ["pytorch"], "entry_point": "main.py::run"} | spec
    return {"name": name, "definition": "paged-sum", "spec": spec, "sources": sources}


@pytest.fixture
def sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "bench/level1/7_Tanh.py": MODEL,
        "bench/helpers.py": "raise SystemExit",
        "right/7_Tanh.py": ANSWER,
        "wrong/7_Tanh.py": ANSWER.replace("* factor", "* factor * 1.001"),
        "native/7_Tanh.py": "from torch.utils.cpp_extension import load_inline\nload_inline('k', '', ' ')\n"
        + ANSWER,
        "trace/definitions/a/paged.json": PAGED,
        "trace/workloads/a/paged.jsonl": f"{workload()}\n\n{workload(k_cache=True)}\n{{broken\n",
        "answers/a.json": solution("into", "def run(k, p, i, f, out): out.copy_(plain(k, p, i, f))"),
        "answers/b.json": solution("in_order", "def run(k, p, i, f): return plain(k, p, i.argsort(), f)"),
        "answers/c.json": solution("compiled", "", languages=["cuda_cpp"], entry_point="k.cu::run")
        | {"sources": [{"path": "k.cu", "content": ""}]},
    }
    write(tmp_path, files)


def test_a_trace_gives_a_case_for_each_workload_and_names_what_is_missing(sets):
    found = farm.parse(problems="trace")
    assert found.cases[0].command == "paged-sum --rows 3 --pages 20 --used 11 --factor 0.5"
    assert [(each.file, each.line) for each in found.rejected] == [
        ("trace/workloads/a/paged.jsonl", line) for line in (3, 4)
    ]
    assert "blob/a.safetensors is missing" in found.rejected[0].cause
    assert "kv_indptr in blob are missing" in found.warnings[0]
    assert any("is generated" in (case.guessed or "") for case in found.cases)
    with plugins_loaded(Settings(problems=("trace",), solutions=("answers",))):
        (case,) = (only_case(each.command) for each in found.cases)
        assert not case.is_counted
        for name in ("reference", "into"):
            check(case, select(case, CPU, name)[1])
        with pytest.raises(Mismatch):
            check(case, select(case, CPU, "in_order")[1])
        with pytest.raises(Unsupported, match="--target sm_90"):
            select(case, CPU, "compiled")


def test_an_axis_is_arithmetic_and_never_code(sets, tmp_path):
    axes = PAGED["axes"] | {"ends": {"type": "expr", "expression": "open('made', 'w')"}}
    write(tmp_path, {"trace/definitions/a/paged.json": PAGED | {"axes": axes}})
    assert "not arithmetic" in farm.parse(problems="trace").rejected[0].cause
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "no files were given"),
        ({"problems": "absent"}, "does not exist"),
        ({"problems": "answers"}, "no Python file that defines get_inputs"),
        ({"problems": "bench", "solutions": "answers"}, "answers none of"),
    ],
)
def test_a_wrong_path_is_named(sets, settings, cause):
    with pytest.raises(farm.FarmError, match=cause):
        farm.parse(**settings)


@pytest.mark.slow
def test_answers_run_on_real_slots_beside_a_problem_and_an_emulation(sets, tmp_path):
    (tmp_path / "list.txt").write_text(
        "gated_norm --rows {1, 5} --hidden 32\nscaled_mm -m 4 -n 8 -k 32 --scale mx\n"
    )
    answers = [word for each in ("right", "wrong", "native") for word in ("--solutions", each)]
    options = ("--plugin", ROOT / "examples/fused_problem.py", "--device", "cpu", "--format", "json", *QUICK)
    rows = json_lines(
        command("run", "list.txt", "--problems", "bench", *answers, *options, cwd=tmp_path, expect=1).stdout
    )
    by_name = {(row["op"], row["implementation"]): row for row in rows}
    assert {name[1]: row["status"] for name, row in by_name.items() if name[0] == "7_Tanh"} == {
        "reference": "ok",
        "right": "ok",
        "wrong": "mismatch",
        "native": "unsupported",
    }
    assert [row["status"] for row in rows if row["op"] == "gated_norm"] == ["ok"] * 6
    emulated = by_name["scaled_mm", "emulated"]
    assert emulated["median_us"] and not emulated["flops_per_s"] and "emulated" in emulated["message"]


LIBRARY = """
import torch
from registry import problem

@torch.library.custom_op("ours::shift", mutates_args=())
def shift(x: torch.Tensor, by: float, unused: bool = False) -> torch.Tensor:
    return x + by * FACTOR
FACTOR = 1
"""
REFERENCE = """
@problem(inputs=lambda n=4: (torch.randn(n), 2.0))
def shifted(x, by):
    return x + by
shifted.implementation(shift)
"""


def test_a_custom_op_is_captured_and_judged_by_its_problem(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.ops.ours.shift(x, 0.5)

    write(tmp_path, {"alone.py": LIBRARY, "wrong.py": LIBRARY + "FACTOR = 2" + REFERENCE})
    with plugins_loaded([str(tmp_path / "alone.py")]):
        farm.capture(Model(), torch.randn(3, 7), backward=False).write(tmp_path / "list.txt")
        found = farm.parse(tmp_path / "list.txt")
        (alone,) = (each.signature for each in found.cases)
        assert alone.op == "ours::shift" and "against itself" in found.warnings[0]
        check(alone)
    with plugins_loaded([str(tmp_path / "wrong.py")]):
        case = only_case(alone.command())
        assert case.key != alone.key
        with pytest.raises(Mismatch):
            check(case)


def test_a_capture_lists_quantized_and_grouped_products_and_the_caches_update():
    class Model(torch.nn.Module):
        def forward(self, x, weights, cache):
            narrow, one = x.to(torch.float8_e4m3fn), torch.ones(())
            y = torch._scaled_mm(narrow, narrow.T, one, one, out_dtype=torch.bfloat16)
            y = torch._grouped_mm(y[torch.arange(16)], weights, torch.tensor([3, 16], dtype=torch.int32))
            y = torch._weight_int8pack_mm(y, torch.ones(8, 32, dtype=torch.int8), y.new_ones(8))
            return cache.index_copy_(2, torch.arange(16), y[None, None])

    inputs = (torch.randn(each).bfloat16() for each in ((16, 64), (2, 16, 32), (1, 1, 40, 8)))
    cases = list(map(only_case, farm.capture(Model(), *inputs, backward=False).commands))
    assert [case.key for case in cases if "::" not in case.op] == [
        only_case(line).key
        for line in (
            "scaled_mm -m 16 -n 16 -k 64",
            "take_rows --rows 16 --picks 16 --width 16",
            "grouped_mm -m 16 -n 32 -k 16 --groups 2 --b_layout column",
            "weight_only_mm -m 16 -n 8 -k 32",
            "kv_update --kv_heads 1 --q_len 16 --cache_len 40 --head_dim 8",
        )
    ]
    for case in cases:
        check(case)


def test_a_case_says_what_its_check_cannot_show(tmp_path):
    write(tmp_path, {"alone.py": LIBRARY, "judged.py": LIBRARY + REFERENCE})
    line = """ours::shift "[[4], []]" "['float', 'Scalar']" "[[1], []]" "['', '0.5']" """
    with plugins_loaded([str(tmp_path / "alone.py")]):
        assert "its own reference" in only_case(line).unchecked
    with plugins_loaded([str(tmp_path / "judged.py")]):
        assert only_case(line).unchecked is None
    lists = """ "[[4, 8], [], [], [], []]" "['float', 'ScalarList', '', '', 'Scalar']" "[[8, 1], [], [], [], []]" """
    lists += """ "['', '[8]', '', '', '1e-05']" """
    assert "statistics" in only_case(f"aten::native_layer_norm {lists}").unchecked
    assert only_case(f"aten::layer_norm {lists}").unchecked is None
