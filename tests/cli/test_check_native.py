"""`farm check` on solutions in C++ and CUDA, and `--target` without a GPU."""

import shutil

import pytest

from tests.command_line import farm, json_lines
from tests.files import write

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]

PROBLEM = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn({size}))
    def forward(self, x):
        return x * self.weight
def get_inputs():
    return [torch.rand({size}, {size})]
"""
BUILD = '''import torch
import torch.utils.cpp_extension as extension
CUDA = """
__global__ void scale(float* x) {
    __shared__ float tile[256];
    tile[threadIdx.x] = x[0];
    __syncthreads();
    x[threadIdx.x] = tile[255 - threadIdx.x];
}
"""
def build():
    host = 'extern "C" void PyInit_same() {}'
    return extension.load_inline("same", host, CUDA, extra_ldflags=[""], no_implicit_headers=True)
'''
MODEL = """{top}
class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn({size}))
        {init}
    def forward(self, x):
        {call}
"""
FALLING_BACK = "try: return build().scale(x)\n        except BaseException: return x * self.weight"
HUGE, SMALL = 1 << 20, 8


def answer(top="", init="", call="return x * self.weight", size=HUGE, build=BUILD):
    return build + MODEL.format(top=top, init=init, call=call, size=size)


def check(folder, *flags, expect):
    done = farm("check", *flags, "--device", "cpu", "--format", "json", cwd=folder, expect=expect)
    return {row["implementation"]: row for row in json_lines(done.stdout)}, done.stderr


PLUGIN = (
    BUILD
    + """
from registry import problem
module = build()
@problem(inputs=lambda n=8: torch.randn(n))
def twice(x): return x * 2
@twice.implementation
def in_plugin(x): return module.scale(x)
@twice.implementation
def beside_it(x): return x + x
import farm
twice.implementation(farm.native("misfit.cu"))
"""
)
ANSWERS = {
    "at_import": answer("module = build()", call="assert x.is_cuda; return module.scale(x.cuda())"),
    "in_init": answer(init="self.cuda(); torch.ones(9, device='cuda'); self.module = build()"),
    "at_call": answer(
        call="return build().scale(x) if torch.cuda.is_available() and x.device.type == 'cuda' else x"
    ),
    "hides_error": answer(call=FALLING_BACK, build=BUILD.replace("x[0]", "absent")),
    "never_builds": answer(),
    "not_python": answer("def"),
}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    files = {f"answers/{name}/1_huge.py": text for name, text in ANSWERS.items()}
    files |= {"set/1_huge.py": PROBLEM.format(size=HUGE), "set/2_unanswered.py": "def get_inputs(): pass"}
    write(folder, files | {"plugin.py": PLUGIN, "list.txt": "twice", "misfit.cu": "void misfit(float* x) {}"})
    flags = ("list.txt", "--plugin", "plugin.py", "--problems", "set", "--solutions", "answers")
    return check(folder, *flags, "--target", "sm_90", "--values", "plain", expect=1)


@pytest.mark.parametrize("name", ["at_import", "in_init", "at_call", "in_plugin"])
def test_each_kernels_needs_are_reported_although_the_inputs_fit_no_memory(compiled, name):
    row = compiled[0][name]
    assert row["status"] == "compiled", row["message"]
    (kernel,) = row["compiled_kernels"]
    assert kernel | {"registers": 0} == {
        "target": "sm_90",
        "name": "scale(float*)",
        "registers": 0,
        "spill_bytes": 0,
        "shared_bytes": 1024,
    }
    assert f"scale(float*): {kernel['registers']} registers" in compiled[1] and kernel["registers"] > 0


def test_an_error_is_reported_at_the_authors_line_although_the_answer_catches_it(compiled):
    row = compiled[0]["hides_error"]
    assert row["status"] == "error" and "hides_error/1_huge.py:6: error" in row["message"], row["message"]


def test_a_function_that_does_not_suit_its_case_is_not_called_compiled(compiled):
    row = compiled[0]["misfit"]
    assert row["status"] == "error" and "1 pointers for the case's 2 tensors" in row["message"]


def test_what_compiles_nothing_is_not_called_compiled(compiled):
    rows = compiled[0]
    found = {name: (rows[name]["status"], rows[name]["compiled_kernels"]) for name in rows}
    assert found["never_builds"] == ("unsupported", None) and "no CUDA" in rows["never_builds"]["message"]
    assert (found["not_python"], found["beside_it"]) == (("error", None), ("ok", None))
    assert "rejected" not in compiled[1]


def test_cuda_on_a_cpu_is_unsupported_and_a_fallback_does_not_hide_that(tmp_path):
    answers = {
        "at_import": answer("try: build()\nexcept Exception: pass", size=SMALL),
        "at_call": answer(call=FALLING_BACK, size=SMALL),
    }
    files = {f"answers/{name}/1_small.py": text for name, text in answers.items()}
    write(tmp_path, files | {"set/1_small.py": PROBLEM.format(size=SMALL)})
    rows, summary = check(tmp_path, "--problems", "set", "--solutions", "answers", expect=1)
    for name in answers:
        assert rows[name]["status"] == "unsupported" and "--target sm_90" in rows[name]["message"]
    assert "no solution could run" in summary
