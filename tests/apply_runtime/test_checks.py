"""A program gets only results that were checked, in memory of its own, from `apply` and from `load_kernel` alike."""

import shutil
import threading

import pytest
import torch
from torch.testing import assert_close

import farm
from farm.core.environment import Environment
from farm.core.loaded_files import digest_of
from farm.core.ranges import Range
from farm.kernels.building import fill_cache, recipe_for
from farm.kernels.devices.cpu.device import host_target
from farm.kernels.failed_checks import record_failed_check
from farm.kernels.plugin_sources import plugin_files
from farm.kernels.plugins import plugins_loaded
from farm.store.cache.cached_kernel import FailedCheck
from farm.store.cache.folder import Cache
from farm.store.database.changed_code import CodeHere
from farm.store.database.reading import read_database
from tests.apply_runtime import serving
from tests.command_line import ROOT
from tests.databases import entry, write_database

PRODUCT = "gemm -m 8 -n 8 -k 8"
PLUGIN = """
import itertools, numpy, time, torch
from registry import implementation
from tests.apply_runtime.serving import marked

@implementation("{op}", name="mine", drop_in=True)
def build(case, target):
    shape = case.outputs()[0].shape
    kept, array, ring = torch.empty(shape), numpy.empty(shape, "float32"), itertools.cycle(torch.empty(5, *shape))
    return marked({kernel}, "mine")
"""


@pytest.fixture(autouse=True)
def _one_thread_and_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "absent"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    serving.calls.clear()
    yield
    torch.set_num_threads(threads)


def write_winner(folder, kernel, command=PRODUCT, **changes):
    (plugin := folder / "k.py").write_text(PLUGIN.format(op=command.split()[0], kernel=kernel))
    winner = entry(command, implementation="mine", default_us=200.0, **changes)
    return write_database(folder / "db.json", winner), plugin


@pytest.fixture(params=["apply", "load_kernel"])
def serve(request):
    """Gives a function that returns the served product of a database and a plugin."""

    def through_apply(database, plugin):
        applied = farm.apply(database, plugin=plugin)

        def product(a, b):
            with applied:
                return a @ b

        return product

    def through_load_kernel(database, plugin):
        return farm.load_kernel(PRODUCT, tuning_db=database, plugin=plugin, device="cpu")

    return through_apply if request.param == "apply" else through_load_kernel


def operands(scale=1.0):
    return scale * torch.randn(8, 8), torch.randn(8, 8)


def is_served(product):
    return serving.marks_of(lambda: product(*operands())) == ["mine"]


@pytest.mark.parametrize("first", [0.0, 1.0, float("nan"), float("inf")])
@pytest.mark.parametrize(
    "kernel",
    [
        "lambda a, b: a @ b.T",
        "lambda a, b: a.clamp(-2, 2) @ b",
        "lambda a, b: (a @ b).double()",
        "lambda a, b: (a @ b, a.zero_())[0]",
        "lambda a, b: 1 / 0",
    ],
)
def test_a_wrong_winner_gives_way_whatever_the_first_values_are(serve, tmp_path, caplog, kernel, first):
    product = serve(*write_winner(tmp_path, kernel))
    for a, b in ((torch.full((8, 8), first), torch.ones(8, 8)), operands(10), operands(10)):
        before = a.clone()
        assert_close((product(a, b), a), (before @ b, before), equal_nan=True)
    assert not is_served(product)
    assert caplog.text.count("runs the default") == 1


@pytest.mark.parametrize("first", [0.0, float("nan"), float("inf")])
def test_a_right_winner_is_served_whatever_the_first_values_are(serve, tmp_path, caplog, first):
    product = serve(*write_winner(tmp_path, "lambda a, b: (a.double() @ b.double()).float()"))
    state = torch.get_rng_state()
    product(torch.full((8, 8), first), torch.ones(8, 8))
    assert torch.equal(state, torch.get_rng_state())
    assert is_served(product)
    assert "runs the default" not in caplog.text


def test_the_defaults_own_rounding_is_not_held_against_a_winner(serve, tmp_path):
    product = serve(*write_winner(tmp_path, "lambda a, b: (a.double() @ b.double()).float()"))
    a, b = torch.randn(8, 8) + 1e6 * torch.tensor([1.0, -1.0] * 4), torch.randn(1, 8).repeat(8, 1)
    assert not torch.allclose(product(a, b), a @ b, rtol=1e-3, atol=1e-3)
    assert is_served(product)


@pytest.mark.parametrize(
    "kernel",
    [
        "lambda a, b: torch.mm(a, b, out=kept)",
        "lambda a, b: torch.mm(a, b, out=kept).view(8, 8)",
        "lambda a, b: torch.mm(a, b, out=next(ring))",
        "lambda a, b: torch.from_numpy(numpy.matmul(a.numpy(), b.numpy(), out=array))",
    ],
)
def test_results_stay_as_they_were_returned(serve, tmp_path, kernel):
    product, pairs = serve(*write_winner(tmp_path, kernel)), [operands() for _ in range(12)]
    assert_close([product(a, b) for a, b in pairs], [a @ b for a, b in pairs])
    assert is_served(product)


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo(torch.float32).min, -torch.inf])
@pytest.mark.parametrize("size", [16, 400])  # The larger case could be checked by a projection.
@pytest.mark.parametrize("is_right", [True, False])
def test_a_masks_fill_hides_no_error_of_the_scores_beside_it(tmp_path, fill, size, is_right):
    a, b = 3 * torch.randn(size, size), torch.randn(size, size) / size**0.5
    mask = torch.full((size, size), fill).triu(1)
    (command,) = farm.capture(lambda: torch.addmm(mask, a, b)).commands
    factor = "1" if is_right else "(1.002 if a.max() > 2 else 1)"
    kernel = f"lambda mask, a, b: (mask + {factor} * a.double() @ b.double()).float()"
    database, plugin = write_winner(tmp_path, kernel, command)
    with farm.apply(database, plugin=plugin) as applied:
        result = torch.addmm(mask, a, b)
    assert_close(result, torch.addmm(mask, a, b), rtol=1e-4, atol=1e-4)
    assert applied.hits == is_right
    assert is_right or "the program's values" in applied.left_out[command]


def test_a_result_is_never_an_input(serve, tmp_path):
    product = serve(*write_winner(tmp_path, "lambda a, b: a if b.equal(torch.eye(8)) else a @ b"))
    assert is_served(product)
    a = torch.ones(8, 8)
    product(a, torch.eye(8)).zero_()
    assert a.eq(1).all()


def test_a_new_result_is_not_copied_and_can_be_changed(serve, tmp_path):
    noting = "lambda a, b: marked(lambda: out, out.data_ptr())() if (out := a @ b) is not None else None"
    product = serve(*write_winner(tmp_path, noting))
    product(*operands())
    result = product(*operands())
    assert result.data_ptr() == serving.calls[-1]
    assert result.t_().unsqueeze_(0).shape == (1, 8, 8)


def test_threads_do_not_share_a_winners_workspace(tmp_path):
    database, plugin = write_winner(tmp_path, "lambda a, b: (kept.copy_(a), time.sleep(0.002), kept @ b)[2]")
    pairs, results = [operands() for _ in range(8)], {}
    with farm.apply(database, plugin=plugin) as applied:
        threads = [
            threading.Thread(target=lambda index=index: results.update({index: torch.mm(*pairs[index])}))
            for index in range(8)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert_close([results[index] for index in range(8)], [a @ b for a, b in pairs])
    assert not applied.left_out


def test_a_winner_never_sees_that_gradients_are_needed(tmp_path):
    database, plugin = write_winner(tmp_path, "lambda a, b: torch.from_numpy(a.numpy() @ b.numpy())")
    a, b = operands()
    with torch.enable_grad(), farm.apply(database, plugin=plugin) as applied:
        (gradient,) = torch.autograd.grad((a.requires_grad_() @ b).sum(), a)
    assert_close(gradient, torch.ones(8, 8) @ b.T)
    assert (applied.hits, applied.left_out) == (1, {})


def test_a_range_serves_only_the_sizes_at_which_its_winner_is_right(tmp_path):
    pattern = entry("gemm -m 77 -n 8 -k 8").command.replace("77", "{n}")
    sizes = Range(pattern=pattern, low=9, high=16, checked=(9, 16), gain_low=2.0, saved_us=50.0)
    database, plugin = write_winner(tmp_path, "lambda a, b: a @ b + (len(a) % 4 == 2)", ranges=(sizes,))
    applied = farm.apply(database, plugin=plugin)
    for rows in [*range(9, 17)] * 2:
        a, b = torch.randn(rows, 8), torch.randn(8, 8)
        with applied:
            result = a @ b
        assert_close(result, a @ b)
    assert (applied.hits, applied.misses) == (12, 4)
    assert [command.split('"')[1] for command in applied.left_out] == [
        "[[10, 8], [8, 8]]",
        "[[14, 8], [8, 8]]",
    ]


def test_a_convolution_and_its_gradients_keep_pytorchs_strides(tmp_path):
    x = torch.randn(2, 9, 9, 1).permute(0, 3, 1, 2).requires_grad_()
    w = torch.randn(6, 1, 3, 3, requires_grad=True)
    slope = torch.randn_like(torch.conv2d(x, w))

    def step():
        with torch.enable_grad():
            return (y := torch.conv2d(x, w)), *torch.autograd.grad(y, [x, w], slope)

    config = {"layout": "channels_last"}
    commands = [command for command in farm.capture(step, backward=False).commands if " conv" in command]
    winners = [entry(command, config, implementation="drop_in", default_us=200.0) for command in commands]
    expected = step()
    with farm.apply(write_database(tmp_path / "db.json", *winners)) as applied:
        for _ in range(2):
            assert [result.stride() for result in step()] == [result.stride() for result in expected]
    assert (applied.hits, applied.left_out) == (4, {})


@pytest.fixture
def project(tmp_path):
    """Gives a folder with a plugin, its other files, and a database that records them all."""
    (folder := tmp_path / "project").mkdir()
    database, plugin = write_winner(folder, "torch.mm")
    for name in ("kernel.cpp", "kernel.h", "kernel.so", "helper.py", "table.bin"):
        (folder / name).write_text(f"# {name}")
    files = {str(file): digest_of(file) for file in folder.iterdir() if file != database}
    write_winner(folder, "torch.mm", files=files)
    assert str(plugin) in files
    return folder


def edit(file):
    file.write_text(file.read_text() + "\n# This is an edit.\n")


@pytest.mark.parametrize("name", ["k.py", "kernel.cpp", "kernel.h", "helper.py", "table.bin"])
@pytest.mark.parametrize("is_copy_edited", [False, True])
def test_edited_code_is_not_served_and_its_unedited_copy_is(serve, project, caplog, name, is_copy_edited):
    copy = shutil.copytree(project, project.with_name("copy"))
    edited, intact = (copy, project) if is_copy_edited else (project, copy)
    edit(edited / name)
    assert is_served(serve(intact / "db.json", intact / "k.py"))
    assert not is_served(serve(edited / "db.json", edited / "k.py"))
    assert f"{edited / name} has changed since the winner was tuned" in caplog.text


def test_a_library_that_was_built_again_from_the_same_sources_is_served(serve, project):
    edit(project / "kernel.so")
    assert is_served(serve(project / "db.json", project / "k.py"))


def test_an_entry_without_files_still_knows_its_plugin(serve, tmp_path):
    _, plugin = write_winner(tmp_path, "torch.mm")
    versions = {"plugin k.py": plugin_files([str(plugin)])[0].digest}
    database, _ = write_winner(tmp_path, "torch.mm", versions=versions)
    assert is_served(serve(database, plugin))
    edit(plugin)
    assert not is_served(serve(database, plugin))


def test_a_wrong_kernel_that_is_asked_for_by_name_is_refused(tmp_path):
    _, plugin = write_winner(tmp_path, "lambda a, b: a @ b + 1")
    plugin.write_text(plugin.read_text().replace(", drop_in=True", ""))
    with pytest.raises(farm.FarmError, match="is refused, as it failed its check on random values"):
        farm.load_kernel(PRODUCT, plugin=plugin, backend="eager", device="cpu")


UPDATING = """
import torch
from registry import problem

@problem(inputs=lambda: (torch.randn(4, 6), torch.randn(4, 6)))
def accumulate(total, x):
    total += x
    return total * 2

@accumulate.implementation
def mine(total, x):
    return total.add_({addend}) * 2
"""


@pytest.mark.parametrize("addend", ["x", "x.clamp(-9, 9)"])
def test_a_kernel_that_updates_an_input_does_so_once_for_each_call(tmp_path, caplog, addend):
    (plugin := tmp_path / "p.py").write_text(UPDATING.format(addend=addend))
    with plugins_loaded([str(plugin)]):
        database = write_database(tmp_path / "db.json", entry("accumulate", implementation="mine"))
    kernel = farm.load_kernel("accumulate", tuning_db=database, plugin=plugin, device="cpu")
    x, state = 100 * torch.randn(4, 6), torch.get_rng_state()
    for total in (torch.zeros(4, 6), torch.zeros(6, 4).T):
        for calls in (1, 2, 3):
            assert_close((kernel(total, x)[0], total), (2 * calls * x, calls * x))
    assert torch.equal(state, torch.get_rng_state())
    assert ("runs the default" in caplog.text) == (addend != "x")


def test_a_warm_up_with_zeros_lets_a_graph_capture_the_winner_without_a_comparison(
    serve, tmp_path, monkeypatch
):
    product = serve(*write_winner(tmp_path, "torch.mm"))
    product(torch.zeros(8, 8), torch.zeros(8, 8))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.setattr("farm.apply_runtime.guarded_kernel.check_outputs", None)
    assert is_served(product)


def test_code_from_inductor_is_named_even_if_it_was_compiled_before(tmp_path, caplog):
    database, plugin = write_winner(tmp_path, "torch.mm")
    compiled, (a, b) = torch.compile(torch.mm), operands()
    compiled(a, b)
    with farm.apply(database, plugin=plugin):
        assert "cannot run winners inside code that torch.compile" in caplog.text
        compiled(a, b)
    assert caplog.text.count("torch.compile has made") == 1


def test_a_cached_kernel_that_a_run_found_wrong_is_never_served(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT_FOLDER", str(tmp_path))
    toy, cache = ROOT / "tests" / "plugins" / "toy_backend.py", Cache.create(tmp_path / "cache")
    winner = entry(PRODUCT, backend="toy", default_us=200.0)
    settings = {"plugin": toy, "cache": cache.root}
    with plugins_loaded([str(toy)]):
        fill_cache(recipe := recipe_for(winner.case(), winner.winner, host_target(), 1), cache)
        record_failed_check(recipe, cache, FailedCheck("call 212 was wrong", tolerance_scale=1.0))
    with pytest.raises(farm.FarmError, match="in a run: call 212 was wrong"):
        farm.load_kernel(PRODUCT, device="cpu", **settings)
    assert "call 212" in str(farm.apply(write_database(tmp_path / "db.json", winner), **settings).left_out)
    a, b = operands()
    assert_close(farm.load_kernel(PRODUCT, device="cpu", tolerance_scale=4.0, **settings)(a, b), a @ b)


def test_a_run_is_told_that_a_winners_code_has_changed(project):
    database = read_database(project / "db.json")
    (winner,) = database.entries
    here = Environment(target=winner.target, device=winner.device, threads=1, torch=str(torch.__version__))
    assert database.caveats([winner.key], here, code=CodeHere([])) == []
    edit(project / "kernel.cpp")
    (caveat,) = database.caveats([winner.key], here, code=CodeHere([]))
    assert "stale" in caveat and "kernel.cpp has changed" in caveat


def test_a_compiled_program_calls_a_loaded_kernel_with_its_checks(tmp_path):
    database, plugin = write_winner(tmp_path, "lambda a, b: a.clamp(-2, 2) @ b")
    product, graphs = farm.load_kernel(PRODUCT, tuning_db=database, plugin=plugin, device="cpu"), []
    program = torch.compile(
        torch.no_grad()(lambda a, b: product(a, b) + 1),
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    a, b = operands(10)
    assert_close(program(a, b), a @ b + 1)
    assert [node.name for graph in graphs for node in graph.graph.nodes if node.op == "call_function"] == [
        "add"
    ]
