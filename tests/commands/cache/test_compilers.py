"""One cache, built by the real compilers and then moved."""

import pytest
import torch

import farm as api
from farm.store.cache.folder import Cache
from tests.checks import only_case
from tests.command_line import QUICK, farm, json_lines
from tests.compilers import Launches, needs_iree
from tests.databases import entry, write_database
from tests.faults import write_list
from tests.toy import ONE_SLOT

pytestmark = [pytest.mark.slow, needs_iree]

GEMM, SOFTMAX = "MIOpenDriver gemm -m 8 -n 12 -k 16 -v 1", "MIOpenDriver softmax -n 4 -c 50 -H 1 -W 1 -F 1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compilers")


@pytest.fixture(scope="module")
def launches(folder):
    return Launches(folder / "bin")


@pytest.fixture(scope="module")
def cache(folder, launches):
    listed = write_list(folder, [GEMM, SOFTMAX])
    done = farm("cache", "build", listed, "-o", "first", *ONE_SLOT, cwd=folder, env=launches.env)
    assert "4 compiled" in done.stdout
    assert set(launches.take()) == {"g++", "iree-compile"}
    return (folder / "first").rename(folder / "moved here")


def test_a_run_launches_no_compiler(folder, launches, cache, tmp_path):
    backends = ("--backend", "inductor", "--backend", "iree")
    arguments = ("list.txt", *backends, "--cache", cache, "--format", "json", *ONE_SLOT, *QUICK)
    rows = json_lines(
        farm("run", *arguments, cwd=folder, env=launches.env | {"TMPDIR": str(tmp_path)}).stdout
    )
    assert [(row["status"], row["cache"]) for row in rows] == [("ok", "hit")] * 4
    assert launches.take() == []


@pytest.mark.parametrize("backend", ["inductor", "iree"])
def test_python_loads_a_kernel_by_its_command_in_any_spelling(cache, launches, backend, monkeypatch):
    for name, value in launches.env.items():
        monkeypatch.setenv(name, value)
    product = api.load_kernel("gemm -v 1 -k 16 -n 12 -m 8", cache=cache, backend=backend, device="cpu")
    a, b = torch.randn(8, 16, requires_grad=True), torch.randn(16, 12)  # b is not yet in the case's layout
    torch.testing.assert_close(product(a, b), a @ b)
    x = torch.randn(4, 50, 1, 1)
    torch.testing.assert_close(
        api.load_kernel(SOFTMAX, cache=cache, backend=backend, device="cpu")(x), x.softmax(1)
    )
    assert launches.take() == []
    for wrong in (a.double(), a[:4], None):
        with pytest.raises(ValueError, match=r"a must be a float32 tensor of shape \(8, 16\)"):
            product(wrong, b)
    with pytest.raises(TypeError, match=r"takes \(a, b\)"):
        product(a)


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        (GEMM, {}, "inductor and iree for this case; pass backend="),
        (GEMM, {"backend": "iree", "threads": 3}, "built for 1 thread, and this uses 3"),
        (GEMM, {"backend": "iree", "knob": "iree.tile=6x64"}, "iree.tile was unset and is 6x64 here"),
        (GEMM, {"backend": ["iree", "inductor"]}, "one backend"),
        ("gemm -m 1 -n 1 -k 1", {}, "has no kernel for"),
        ("conv -n 1 -c 1 -H 4 -W 4 -k 1 -y 1 -x 1 -F 0", {}, "stands for 3 cases"),
        ("gemm -m x", {}, "expected a whole number"),
    ],
)
def test_a_kernel_that_cannot_be_loaded_says_why(cache, command, settings, words):
    with pytest.raises(api.FarmError, match=words):
        api.load_kernel(command, cache=cache, device="cpu", **settings)


def test_a_tuning_database_chooses_the_kernel_to_load(cache, tmp_path):
    def load_winner(config):
        database = write_database(tmp_path / "tuning.json", entry(GEMM, config, backend="iree"))
        return api.load_kernel(GEMM, cache=cache, device="cpu", tuning_db=database)

    a, b = torch.randn(8, 16), torch.randn(16, 12)
    torch.testing.assert_close(load_winner({})(a, b), a @ b)
    with pytest.raises(api.FarmError, match="tile was unset and is 6x64 here"):
        load_winner({"iree.tile": "6x64"})


def test_absent_gpus_are_compiled_for_and_told_apart(folder, tmp_path):
    targets = ("--target", "gfx942", "--target", "sm_80", "--target", "sm_50")
    done = farm("cache", "build", "-", "-o", "gpu", *targets, *ONE_SLOT, stdin=GEMM, cwd=tmp_path)
    assert "2 compiled, 1 unsupported" in done.stdout and "does not support the GPU sm_50" in done.stdout
    assert len(Cache(tmp_path / "gpu").names([only_case(GEMM).key])) == 2

    done = farm("cache", "verify", "gpu", *targets[:2], "--format", "json", *ONE_SLOT, cwd=tmp_path, expect=1)
    hit, miss = sorted(json_lines(done.stdout), key=lambda finding: finding["cache"])
    assert (hit["cache"], hit["target"]) == ("hit", "rocm:gfx942")
    assert miss["message"].startswith("built for cuda:sm_80, and this is cpu:")
