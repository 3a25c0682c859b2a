"""The winners are chosen, so that nothing depends on which kernel is faster here."""

import copy
import functools
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import farm
from farm.apply_runtime import kernels
from farm.inputs.capture.trace import capture_trace
from farm.kernels.building import fill_cache, recipe_for
from farm.kernels.devices.cpu.device import host_target
from farm.kernels.plugins import plugins_loaded
from farm.store.cache.folder import Cache
from registry.ops.aten.notation import operand
from registry.ops.aten.signature import aten_case
from tests import databases
from tests.apply_runtime.serving import calls, marks_of
from tests.checks import only_case
from tests.command_line import ROOT
from tests.databases import write_database

entry = functools.partial(databases.entry, default_us=200.0)  # a saving that pays for any hook

CONV = "conv -n 2 -c 4 -H 6 -W 6 -k 8 -y 1 -x 1 -F 1"
GEMM = {"kernel": "gemm", "layout": "given", "upcast": False}
PLUGIN = """
import torch
from registry import implementation
from registry.implementations import select
from tests.apply_runtime.serving import marked

@implementation("aten::mm", name="marked", space={"mark": [1, 2]}, drop_in=True)
def product(case, target, mark):
    return marked(lambda a, b: (a @ b).mT.contiguous().mT, mark)

@implementation("conv", name="marked", drop_in=True)
def convolution(conv, target):
    return marked(select(conv, target)[1], conv.direction)

@implementation("aten::addmm", name="raising", drop_in=True)
def raising(case, target):
    return lambda bias, a, b: torch.addmm(bias, a, b) if bias[0] < 100 else 1 / 0
"""


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 6, 1), nn.ReLU(inplace=True), nn.Flatten()),
        )
        self.head = nn.Linear(96, 5)

    def forward(self, x):
        return self.head(self.images(x))


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def drop_ins(model, *inputs, backward=False):
    """An entry for each captured case that has a drop-in, and the number of calls that they stand for."""
    entries = []
    for command, count in farm.capture(model, *inputs, backward=backward).commands.items():
        upcast = {"upcast": "Half" in command or "fp16" in command}
        if "-y 1" in command:
            config = GEMM | upcast
        elif " conv" in command or "pool" in command:
            config = {"layout": "channels_last"} | (upcast if " conv" in command else {})
        elif "mm " in command:
            config = {"kernel": "onednn"} | upcast
        elif "::scaled_dot" in command:
            config = {"kernel": "math"}
        else:
            continue
        entries.append(entry(command, config, implementation="drop_in", count=count))
    return entries


def only_command(function, *inputs):
    (command,) = farm.capture(Calling(function), *inputs, backward=False).commands
    return command


@pytest.fixture
def apply(tmp_path):
    (tmp_path / "marked.py").write_text(PLUGIN)
    torch.manual_seed(0)
    calls.clear()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.enable_grad():
        yield lambda *entries, **options: farm.apply(
            write_database(tmp_path / "db.json", *entries), **{"plugin": tmp_path / "marked.py"} | options
        )
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 2e-2)])
def test_a_training_step_gives_the_same_results_and_gradients(apply, dtype, tolerance):
    model, x = Net().to(dtype), torch.randn(2, 3, 8, 8, dtype=dtype, requires_grad=True)

    def step(model):
        y = model(x)
        return y, *torch.autograd.grad(y, [x, *model.parameters()], torch.ones_like(y))

    entries = drop_ins(model, x, backward=True)
    expected = step(copy.deepcopy(model))
    with apply(*entries) as applied:
        got = step(model)
    assert_close(got, expected, rtol=tolerance, atol=tolerance)
    assert (applied.unused, applied.left_out, applied.misses) == ([], {}, 0)
    assert applied.hits == len(entries) - 2  # a convolution's two gradients are one call


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_hits_once_per_captured_call_and_counts_add_up(apply, mode):
    model, x = Net().eval(), torch.randn(2, 3, 8, 8)
    applied = apply(*drop_ins(model, x))
    with mode():
        for passes in (1, 2):
            with applied:
                y = model(x)
            assert_close(y, model(x))
            assert (applied.hits, applied.misses) == (4 * passes, 0)


def test_only_the_very_call_that_was_tuned_is_replaced_and_only_inside(apply):
    x, w = torch.randn(2, 4, 6, 6), torch.randn(8, 4, 1, 1)
    others = [
        lambda: functional.conv2d(x[:1], w),
        lambda: functional.conv2d(x, w[:4]),
        lambda: functional.conv2d(x, w, stride=2),
        lambda: functional.conv2d(x, w, w[:, 0, 0, 0].clone()),
        lambda: functional.conv2d(x.double(), w.double()),
        lambda: functional.conv2d(x.contiguous(memory_format=torch.channels_last), w),
    ]
    expected, table = [other() for other in others], torch._C._dispatch_dump("aten::mm")
    with apply(entry(CONV, implementation="marked")) as applied:
        for _ in range(2):
            assert marks_of(lambda: functional.conv2d(x, w)) == ["fwd"]
            assert_close([other() for other in others], expected, rtol=0, atol=0, check_stride=True)
        assert torch._C._dispatch_dump("aten::mm") == table
    assert marks_of(lambda: functional.conv2d(x, w)) == []
    assert (applied.hits, applied.misses) == (4, 2 * len(others))


def test_a_gradient_without_a_winner_keeps_the_default_beside_one_with(apply):
    x, w = torch.randn(2, 4, 6, 6, requires_grad=True), torch.randn(8, 4, 1, 1, requires_grad=True)
    expected = torch.autograd.grad(functional.conv2d(x, w).sum(), [x, w])
    with apply(entry(CONV.replace("-F 1", "-F 2"), implementation="marked")):
        y = functional.conv2d(x, w)
        gradients = torch.autograd.grad(y, [x, w], torch.ones_like(y))
    assert set(calls) == {"bwd"}
    assert_close(gradients, expected)


def test_a_winner_gets_its_config_and_its_output_gets_pytorchs_layout(apply):
    a, b = torch.randn(3, 4), torch.randn(4, 5)
    expected = a @ b
    with apply(entry(only_command(torch.mm, a, b), {"mark": 2}, implementation="marked")) as applied:
        results = [a @ b]
        worker = threading.Thread(target=lambda: results.append(a @ b))
        worker.start()
        worker.join()
    assert_close(results, [expected] * 2, check_stride=True)
    assert set(calls) == {2}
    assert (applied.hits, applied.misses) == (2, 0)  # the winner's own product is neither


def test_attention_is_replaced_unless_its_gradient_is_needed(apply):
    attend, q = functional.scaled_dot_product_attention, torch.randn(2, 5, 3, 8).transpose(1, 2)
    expected, learnt = attend(q, q, q), q.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(attend(learnt, q, q).square().sum(), learnt)
    with apply(*drop_ins(Calling(attend), q, q, q)) as applied:
        assert_close(attend(q, q, q), expected, check_stride=True)
        with torch.inference_mode():
            assert_close(attend(q, q, q), expected)
        assert (applied.hits, applied.misses) == (2, 0)
        assert torch.equal(torch.autograd.grad(attend(learnt, q, q).square().sum(), learnt)[0], gradient)
        assert attend(q, q, q, is_causal=True)[:, :, 0].allclose(q[:, :, 0])
        with torch._subclasses.FakeTensorMode() as fake:
            assert attend(*[fake.from_tensor(q)] * 3).shape == q.shape
        assert (applied.hits, applied.misses) == (2, 3)


@pytest.mark.parametrize("is_spelled_out_in_database", [False, True])
def test_attention_that_spells_out_the_default_scale_finds_its_winner(apply, is_spelled_out_in_database):
    attend, q = functional.scaled_dot_product_attention, torch.randn(2, 3, 5, 8)
    operands = dict.fromkeys(("query", "key", "value"), operand("float32", tuple(q.shape), q.stride()))
    scale = {"scale": 8**-0.5} if is_spelled_out_in_database else {}
    command = aten_case("scaled_dot_product_attention", operands | scale).command()
    with apply(entry(command, GEMM | {"kernel": "math"}, implementation="drop_in")) as applied:
        attend(q, q, q, scale=8**-0.5)
        attend(q, q, q, scale=0.35)
    assert (applied.hits, applied.misses) == (1, 1)


def test_autocast_decides_the_dtype_as_ever(apply):
    x, w = torch.randn(2, 4, 6, 6), torch.randn(8, 4, 1, 1)
    half = entry(CONV.replace("conv", "convbfp16"), GEMM | {"upcast": True}, implementation="drop_in")
    with torch.autocast("cpu"):
        expected = functional.conv2d(x, w)
        with apply(entry(CONV, implementation="marked"), half) as applied:
            for _ in range(100):
                assert_close(functional.conv2d(x, w), expected)
    assert (applied.hits, applied.unused) == (100, [entry(CONV).command])


def test_a_compiled_model_still_compiles_whole(apply):
    model, x = Net().eval(), torch.randn(2, 3, 8, 8)
    with torch.no_grad(), apply(*drop_ins(model, x)) as applied:
        y = torch.compile(model, backend="aot_eager", fullgraph=True)(x)
    assert_close(y, model(x))
    assert applied.hits == 4


def test_the_compiler_keeps_out_of_a_call_that_it_left_to_eager(apply):
    convolve = torch.compiler.disable(lambda x, w: functional.conv2d(x, w), recursive=False)
    graphs = []
    program = torch.compile(
        lambda x, w: convolve(x + 1, w), backend=lambda graph, _: graphs.append(graph) or graph
    )
    with apply(entry(CONV, GEMM, implementation="drop_in")) as applied:
        program(torch.randn(2, 4, 6, 6), torch.randn(8, 4, 1, 1))
    assert (applied.hits, len(graphs)) == (1, 1)


def test_errors_pass_through_and_leave_pytorch_as_it_was(apply):
    bias, a = torch.randn(4), torch.randn(4, 4)
    applied = apply(entry(only_command(torch.addmm, bias, a, a), implementation="raising"))
    with pytest.raises(ZeroDivisionError), applied:
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            torch.addmm(bias, a, a[:3])
        with pytest.raises(farm.FarmError, match="already in effect"), apply(entry(CONV)):
            pass
        torch.addmm(bias, a, a)
        torch.addmm(bias + 1000, a, a)
    assert_close(torch.addmm(bias, a, a), a @ a + bias)
    with applied, pytest.raises(ZeroDivisionError):
        torch.addmm(bias + 1000, a, a)


def test_numbers_that_keep_changing_do_not_pile_up(apply):
    bias, a = torch.randn(4), torch.randn(4, 4)
    with apply(*drop_ins(Calling(torch.addmm), bias, a, a)) as applied:
        torch.addmm(bias, a, a)
        for step in range(2, 200):
            assert_close(torch.addmm(bias, a, a, alpha=step), step * (a @ a) + bias, rtol=1e-4, atol=1e-3)
            torch.addmm(bias, torch.ones(step + 3, 4), a)
        torch.addmm(bias, a, a)
    assert applied.hits == 2
    assert sum(map(len, applied._routers[0].routes.values())) <= 64


ONES = torch.ones(4, 4)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (lambda: entry(only_command(torch.add, ONES, ONES), backend="inductor"), "no whole PyTorch call"),
        (lambda: entry(CONV, backend="inductor"), "farm cache build --tuning-db"),
        (lambda: entry(CONV, backend="unheard_of"), "unknown backend"),
        (lambda: entry(CONV, GEMM, implementation="drop_in", tuned_us=189.0), "would be spent on finding it"),
        (
            lambda: entry(CONV, GEMM, implementation="drop_in", default_backend="iree"),
            "against eager",
        ),
        (lambda: entry(CONV, {"kernel": "gone"}, implementation="drop_in"), "offers no kernel=gone"),
        (lambda: entry(CONV, GEMM, implementation="drop_in", key="0" * 16), "not that of its command"),
    ],
)
def test_a_winner_that_cannot_serve_is_left_out_with_the_reason(apply, caplog, changes, reason):
    applied = apply(winner := changes())
    assert reason in applied.left_out[winner.command]
    assert "1 winner left out" in caplog.text


@pytest.mark.parametrize(
    ("direction", "times", "is_left_out"),
    [
        ("-F 1", {"tuned_us": 160.0}, False),
        ("-F 2", {"tuned_us": 160.0}, True),
        ("-F 2", {"tuned_us": 160.0, "launch_us": 20.0, "default_launch_us": 20.0}, False),
        ("-F 2", {"tuned_us": 100.0, "launch_us": 150.0, "default_launch_us": 20.0}, True),
    ],
)
def test_a_winner_must_pay_for_its_own_ops_hook_unless_a_gpu_hides_it(apply, direction, times, is_left_out):
    winner = entry(CONV.replace("-F 1", direction), implementation="marked", **times)
    assert bool(apply(winner).left_out) == is_left_out


def test_a_graph_capture_records_no_trial_call_and_loads_no_winner(apply, monkeypatch):
    a, b = torch.randn(3, 4), torch.randn(4, 5)
    winner = entry(only_command(torch.mm, a, b), {"mark": 2}, implementation="marked")
    applied, expected = apply(winner), a @ b
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(farm.FarmError, match="before it begins"):
        apply(winner)
    with applied:
        assert torch.equal(torch.mm(a, b), expected)
    assert calls == []


def test_ties_and_other_targets_change_nothing(apply, caplog):
    marked = entry(CONV, implementation="marked")
    for unfit in (replace(marked, verdict="tie"), replace(marked, target="cuda:sm_1")):
        with apply(unfit) as applied:
            assert not functional.conv2d(torch.zeros(2, 4, 6, 6), torch.ones(8, 4, 1, 1)).any()
        assert (applied.hits, applied.misses) == (0, 0)
    assert "only for cuda:sm_1" in caplog.text


def test_mistakes_are_named(apply, tmp_path):
    with pytest.raises(farm.FarmError, match=r"registers \(conv/marked\); pass plugin="):
        apply(entry(CONV, implementation="marked"), plugin=())
    with pytest.raises(farm.FarmError, match="cannot read the tuning database"):
        farm.apply(tmp_path / "absent.json")


def test_a_gpus_convolution_is_handed_the_programs_own_settings(monkeypatch):
    monkeypatch.setattr(torch, "_convolution", lambda *args: args)
    for benchmark, tf32 in ((True, False), (False, True)):
        with torch.backends.cudnn.flags(
            enabled=True, benchmark=benchmark, deterministic=tf32, allow_tf32=tf32
        ):
            assert kernels._gpu_convolution("x") == ("x", benchmark, tf32, True, tf32)


@pytest.mark.gpu
def test_a_gpus_winner_serves_that_gpu_alone(apply):
    from farm.kernels.devices import device_here

    x, w = torch.randn(2, 4, 6, 6).half(), torch.randn(8, 4, 1, 1).half()
    place = {"target": str(device_here("gpu")[0]), "device": device_here("gpu")[1]}
    with apply(entry(CONV.replace("conv", "convfp16"), implementation="marked", **place)) as applied:
        assert marks_of(lambda: functional.conv2d(x.cuda(), w.cuda())) == ["fwd"]
        assert_close(
            functional.conv2d(x[:1].cuda(), w.cuda()).cpu(), functional.conv2d(x[:1], w), rtol=0.01, atol=0.01
        )
    assert (applied.hits, applied.misses) == (2, 1)


def test_it_needs_no_ray(tmp_path):
    database = write_database(tmp_path / "db.csv", entry(CONV, GEMM, implementation="drop_in"))
    program = f"""
import sys, torch, farm
with farm.apply({str(database)!r}) as applied:
    torch.nn.Conv2d(4, 8, 1, bias=False)(torch.ones(2, 4, 6, 6))
print(applied.hits, "ray" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "1 False\n", done.stderr
    assert "Warning" not in done.stderr


def test_a_compiled_winner_comes_from_the_cache(apply, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT_FOLDER", str(tmp_path))
    toy, cache = ROOT / "tests" / "plugins" / "toy_backend.py", Cache.create(tmp_path / "cache")
    winner = entry(CONV, {"toy.pace": "fast"}, backend="toy")
    with plugins_loaded([str(toy)]):
        fill_cache(recipe_for(only_case(CONV), winner.winner, host_target(), 1), cache)
    x, w = torch.randn(2, 4, 6, 6), torch.randn(8, 4, 1, 1)
    with apply(winner, plugin=toy, cache=cache.root) as applied:
        y = functional.conv2d(x, w)
    assert_close(y, functional.conv2d(x, w))
    assert (applied.hits, len((tmp_path / "compiled").read_text().splitlines())) == (1, 1)


def test_the_cases_of_a_trace_match_the_calls_that_it_was_made_from(apply, tmp_path):
    q, w, mask = torch.randn(2, 3, 5, 8), torch.randn(4, 8), torch.ones(5, 5, dtype=torch.bool).tril()

    def program():
        return functional.linear(functional.scaled_dot_product_attention(q, q + 1, q + 2, mask), w)

    with torch.profiler.profile(record_shapes=True) as profiler:
        expected = program()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    kernels = {"aten::linear": "onednn", "aten::scaled_dot_product_attention": "math"}
    commands = (
        (line, kernels.get(line.split()[0])) for line in capture_trace(tmp_path / "trace.json").commands
    )
    entries = [
        entry(line, {"kernel": kernel}, implementation="drop_in") for line, kernel in commands if kernel
    ]
    with apply(*entries) as applied:
        assert_close(program(), expected)
    assert (applied.hits, applied.misses) == (2, 0)


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("rocblas-bench -m 5 -n 3 -k 7 --transposeA T --lda 7 --ldb 7 --ldc 5", lambda x, w, b: x @ w.T),
        (
            "hipblaslt-bench -m 5 -n 3 -k 7 --transA T -r f32_r --bias_vector --bias_type f32_r",
            functional.linear,
        ),
    ],
)
def test_the_winner_of_a_blas_line_serves_the_models_call(apply, line, call):
    x, w, b = torch.randn(3, 7), torch.randn(5, 7), torch.randn(5)
    expected = call(x, w, b)
    with apply(entry(line, {"kernel": "onednn", "upcast": False}, implementation="drop_in")) as applied:
        assert_close(call(x, w, b), expected)
    assert (applied.hits, applied.left_out) == (1, {})


def test_the_winners_of_a_plugins_own_op_apply(apply, tmp_path):
    (plugin := tmp_path / "own.py").write_text(f"""
import dataclasses, runpy
from registry import implementation
from registry.op import AtenCall
from registry import catalog, register_op
example = runpy.run_path({str(ROOT / "examples" / "cumsum_op.py")!r})
def from_aten(op, arguments):
    if op == "aten::cumsum":
        rows, length = arguments["self"].shape
        return [example["Cumsum"](op="running", direction="fwd", dtype="float32", rows=rows, length=length)]
register_op(dataclasses.replace(
    catalog.op_named("cumsum"), name="running", commands={{"running": "float32"}}, from_aten=from_aten,
    to_aten=lambda case: AtenCall("cumsum.default", (0,), (0,)),
    parse=lambda command: [dataclasses.replace(example["parse"](command)[0], op="running")],
))
example["COMMANDS"]["running"] = example["COMMANDS"].pop("cumsum")
implementation("running", name="marked")(lambda case, target: lambda x: x.cumsum(1))
""")
    with plugins_loaded([str(plugin)]):
        winner = entry("running -r 3 -l 5", implementation="marked", default_implementation="marked")
    with apply(winner, plugin=plugin) as applied:
        assert torch.ones(3, 5).cumsum(1)[0].tolist() == [1, 2, 3, 4, 5]
    assert (applied.hits, applied.left_out) == (1, {})
