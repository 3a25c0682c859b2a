"""`farm.apply` and a model's judge on the rehearsal device. Each vendor's checks share one new process."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import farm
from farm.core.settings import Settings
from farm.kernels.devices import device_here
from tests import rehearsal
from tests.command_line import ROOT, process_options
from tests.databases import entry, write_database

CONV = "convfp16 -n 2 -c 4 -H 6 -W 6 -k 8 -y 1 -x 1 -F 1"
NHWC = f"{CONV} -I NHWC -f NHWC -O NHWC"
SWITCH = "PYTORCH_MIOPEN_SUGGEST_NHWC"


def prepare(command=CONV, config=None, **changes):
    target, device = device_here("gpu")
    fields = {"target": str(target), "device": device, "default_us": 200.0} | changes
    winner = entry(command, config, implementation="drop_in", **fields)
    return farm.apply(write_database(Path("db.json"), winner))


def convolve():
    return torch.conv2d(*(torch.ones(shape).half().cuda() for shape in ((2, 4, 6, 6), (8, 4, 1, 1))))


def search_after_a_warm_up():
    convolve()
    with prepare(config={"kernel": "search"}) as applied:
        convolve()
    return applied.hits, list(applied.left_out.values())


def layouts_left_out():
    def is_left_out():
        winners = (CONV, {"layout": "channels_last"}), (NHWC, {"kernel": "gemm"}), (CONV, {"kernel": "gemm"})
        return [SWITCH in str(prepare(*winner).left_out) for winner in winners]

    without_switch = is_left_out()
    with mock.patch.dict(os.environ, {SWITCH: "1"}):
        return without_switch, is_left_out()


def switch_in_a_models_process():
    from farm.engine.worker.tasks import model as task
    from farm.kernels.devices.gpu.device import Gpu

    def make_model(*_):
        raise farm.FarmError(os.environ.get(SWITCH, "unset"))

    with mock.patch.dict(os.environ), mock.patch.object(task, "_make_model", make_model):
        with mock.patch.object(torch.cuda, "device_count", lambda: 1):
            Gpu(Settings())
        with pytest.raises(farm.FarmError) as raised:
            task.run(SimpleNamespace(seconds=1), mock.Mock())
        return str(raised.value), os.environ.get(SWITCH)


def hits_around_a_capture():
    from tests.rehearsal.tensors import KERNELS

    applied, counts, trial_calls = (
        prepare(config={"kernel": "gemm"}),
        [],
        mock.Mock(wraps=KERNELS["_convolution"]),
    )
    with applied, mock.patch.dict(KERNELS, _convolution=trial_calls):
        for is_capturing in (True, False, True):
            with mock.patch.multiple(
                torch.cuda,
                is_initialized=lambda: True,
                is_current_stream_capturing=lambda now=is_capturing: now,
            ):
                convolve()
            counts.append((applied.hits, trial_calls.call_count))
    return counts


def devices_of_a_cached_product():
    from farm.core.candidate import Candidate
    from farm.kernels.building import cached_kernel, fill_cache, recipe_for
    from farm.store.cache.folder import Cache
    from tests.checks import only_case
    from tests.store.test_cache import rewritten

    recipe = recipe_for(only_case("gemm -m 8 -n 8 -k 8"), Candidate("inductor"), device_here("gpu")[0], 1)
    fill_cache(recipe, cache := Cache.create(Path("cache")))
    (name,), devices = cache.names(), []
    for _ in ("as written now", "as version 1 stored it"):
        kernel, matrix = cached_kernel(recipe, cache), torch.ones(8, 8).to("cuda:1")
        (product,) = kernel.function(matrix, matrix.clone())
        devices.append((str(product.device), float(product.cpu()[0, 0])))
        rewritten(cache, name, format_version=1, empty_folders=[])
    return devices


CHECKS = {
    "cuda": (search_after_a_warm_up, layouts_left_out, hits_around_a_capture, devices_of_a_cached_product),
    "rocm": (search_after_a_warm_up, layouts_left_out, switch_in_a_models_process),
}


@functools.cache
def observed(vendor):
    with tempfile.TemporaryDirectory() as folder:
        env = rehearsal.environment(vendor, gpus=2) | {
            "MIOPEN_USER_DB_PATH": folder,
            "XDG_CACHE_HOME": folder,
        }
        options = process_options(folder, env)
        options["env"].pop(SWITCH, None)
        command = [sys.executable, ROOT / "tests/apply_runtime/test_on_rehearsal.py"]
        done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return SimpleNamespace(**json.loads(done.stdout.splitlines()[-1]), log=done.stderr)


@pytest.mark.parametrize(
    ("vendor", "advice"), [("cuda", "cudnn.benchmark = True"), ("rocm", "--format miopen")]
)
def test_a_search_that_a_warm_up_has_prevented_counts_no_hits(vendor, advice):
    hits, (reason,) = observed(vendor).search_after_a_warm_up
    assert hits == 0
    assert advice in reason


def test_a_channels_last_winner_on_amd_needs_the_variable_that_it_was_tuned_with():
    assert observed("rocm").layouts_left_out == [[True, True, False], [False] * 3]
    assert observed("cuda").layouts_left_out == [[False] * 3] * 2


def test_a_model_runs_without_the_variable_that_its_slot_sets():
    assert observed("rocm").switch_in_a_models_process == ["unset", "1"]


def test_a_graph_capture_gets_only_winners_that_were_warmed_up():
    # The warm-up runs the default twice, to check the winner on random values and on its own.
    assert observed("cuda").hits_around_a_capture == [[0, 1], [1, 3], [2, 3]]
    assert observed("cuda").log.count("run the model once inside the `with`") == 1


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="Inductor would ask the real driver")
def test_a_cached_kernel_without_triton_code_runs_on_any_gpu():
    assert observed("cuda").devices_of_a_cached_product == [["cuda:1", 8.0]] * 2


if __name__ == "__main__":
    checks = CHECKS[rehearsal.vendor()]
    if torch.backends.cuda.is_built():  # there, Inductor asks the real driver for its device
        checks = [check for check in checks if check is not devices_of_a_cached_product]
    print(json.dumps({check.__name__: check() for check in checks}))
