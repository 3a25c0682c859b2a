"""Tests what the adapters do without a serving engine."""

import contextlib
import math
import os
import sys
from unittest import mock

import pytest

from farm.commands.check_files import FileCheck
from farm.core.candidate import Candidate
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.kernels.backends import compiles
from farm.kernels.building import recipe_for
from farm.kernels.knobs import config_from_words
from farm.kernels.serving._calling import always_left
from farm.kernels.serving.vllm import Vllm
from registry import Target, Unsupported
from registry.implementations import implementations_for
from tests.checks import only_case

H100, MI300 = Target("cuda", "sm_90"), Target("rocm", "gfx942")
PRODUCT = "scaled_mm -m 4 -n 128 -k 256 --scale block"
TILES = {"BLOCK_SIZE_M": 8, "BLOCK_SIZE_N": 512, "BLOCK_SIZE_K": 256, "GROUP_SIZE_M": 3}


def vllm_for(case):
    (entry,) = (entry for entry in implementations_for(case, named="vllm") if entry.name == "vllm")
    return entry


def test_an_engine_is_offered_only_when_it_is_named():
    case = only_case("routed_moe")
    assert {entry.name for entry in implementations_for(case)} == {"torch", "emulated"}
    assert vllm_for(case).op == "routed_moe"
    assert compiles(Candidate("eager", "vllm"))


@pytest.mark.parametrize(
    ("line", "target", "size"),
    [
        ("routed_moe", H100, 1920),
        ("routed_moe", MI300, 40_000),
        ("routed_moe --quantization fp8", MI300, 8000),
        ("routed_moe --quantization fp8_block", H100, 1280),
        (PRODUCT, H100, 1280),
    ],
)
def test_the_size_of_a_space(line, target, size):
    case = only_case(line)
    assert math.prod(map(len, vllm_for(case).space_for(case, target).values())) == size


@pytest.mark.parametrize("flags", ["--scale row", "--scale block --bias", "--scale block --a_layout column"])
def test_other_products_are_declined(flags):
    case = only_case(f"scaled_mm {flags}")
    assert vllm_for(case).space_for(case, H100) is None
    with pytest.raises(Unsupported, match="it takes only"):
        vllm_for(case).config_for(case, H100, TILES)


def test_a_whole_config_is_kept_as_it_is_even_outside_the_space():
    case = only_case(PRODUCT)
    assert vllm_for(case).config_for(case, H100, TILES) == TILES


def test_a_key_of_amd_does_not_reach_nvidias_compiler():
    case, config = only_case(PRODUCT), TILES | {"waves_per_eu": 2}
    assert vllm_for(case).config_for(case, MI300, config) == config
    with pytest.raises(Unsupported, match="no knob waves_per_eu on cuda"):
        vllm_for(case).config_for(case, H100, config)


def test_a_knob_takes_any_whole_number():
    cases = [only_case(PRODUCT)]
    assert config_from_words(["BLOCK_SIZE_K=256"], cases, ["eager"]) == {"BLOCK_SIZE_K": 256}
    with pytest.raises(FarmError, match="whole number"):
        config_from_words(["BLOCK_SIZE_K=big"], cases, ["eager"])
    with pytest.raises(FarmError, match="no knob BLOCK_SIZE_K"):
        config_from_words(["BLOCK_SIZE_K=256"], [only_case("swiglu")], ["eager"])


def test_another_backend_is_refused():
    with pytest.raises(Unsupported, match="only eager runs vLLM's"):
        recipe_for(only_case(PRODUCT), Candidate.of("inductor", "vllm", TILES), H100, 1)


def test_a_missing_engine_is_refused_by_name():
    adapter = Vllm()
    adapter.name = "no_such_engine"
    with pytest.raises(Unsupported, match="vLLM is not installed"):
        adapter.load()


def test_a_version_without_the_private_names_is_refused_by_name(tmp_path, monkeypatch):
    (tmp_path / "old_engine.py").write_text(
        "import os\nreports_are_off = os.environ['VLLM_NO_USAGE_STATS']\n"
    )
    (tmp_path / "old_engine-0.2.dist-info").mkdir()
    (tmp_path / "old_engine-0.2.dist-info" / "METADATA").write_text("Name: old_engine\nVersion: 0.2\n")
    monkeypatch.syspath_prepend(tmp_path)
    adapter = Vllm()
    adapter.name, adapter.private_names = "old_engine", {"moe": ("old_engine", ["override_config"])}
    refusal = r"vLLM 0\.2: old_engine has no override_config. It was tested with vLLM 0\.36"
    with mock.patch.dict(os.environ), pytest.raises(Unsupported, match=refusal):
        adapter.load()
    assert sys.modules.pop("old_engine").reports_are_off == "1"


def test_an_override_ends_after_an_exception():
    states = []

    @contextlib.contextmanager
    def override():
        yield
        states.append("left")

    with pytest.raises(KeyError), always_left(override()):
        raise KeyError
    assert states == ["left"]


def test_a_check_does_not_pass_for_a_target_that_it_cannot_compile_for():
    with pytest.raises(FarmError, match="cannot compile a serving engine's kernels for another GPU"):
        FileCheck([PRODUCT], Settings(implementation="vllm"), ["sm_90"], print).run()
