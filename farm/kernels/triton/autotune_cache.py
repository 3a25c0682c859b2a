"""Writes the cache files that make Triton's own autotuner use a config without tuning."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton.runtime.autotuner import Autotuner

from farm.kernels.triton.steering import config_from, knob_of
from farm.kernels.triton.stub_driver import stand_in_inputs, use_stub_driver
from registry import Signature, Target, Unsupported

SUFFIX = ".autotune.json"


def cache_files(
    function: Callable[..., Any], case: Signature, target: Target, knobs: Mapping[str, str]
) -> dict[str, bytes]:
    """Returns the contents of the cache files, by relative path.

    Triton itself names and writes them, during one call in which it compiles but launches nothing.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        use_stub_driver(target),
        triton.knobs.cache.scope(),
        _force_choice(knobs),
    ):
        triton.knobs.cache.dir = folder
        function(*stand_in_inputs(case))
        return {
            str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).glob(f"*/*{SUFFIX}")
        }


@contextlib.contextmanager
def _force_choice(knobs: Mapping[str, str]) -> Iterator[None]:
    stock_run, stock_check = Autotuner.run, Autotuner.check_disk_cache

    def run(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.multiple(tuner, cache={}, cache_results=True):
            result = stock_run(tuner, *args, **kwargs)
        if (text := knobs.get(knob_of(tuner))) and tuner.best_config != config_from(tuner, text):
            raise Unsupported(f"{tuner.base_fn.__name__} has one config, so Triton looks for no other")
        return result

    def check(tuner: Autotuner, key: Any, configs: list[triton.Config], _: Any) -> bool:
        name = tuner.base_fn.__name__
        if not key or any(config.pre_hook for config in configs):
            raise Unsupported(f"Triton never caches {name}, whose configs have a pre_hook")
        if knob_of(tuner) not in knobs:
            raise Unsupported(f"no config of {name} was checked")

        def choose() -> None:
            tuner.cache[key] = winner = config_from(tuner, knobs[knob_of(tuner)])
            tuner.configs_timings = {winner: [0.0, 0.0, 0.0]}

        return stock_check(tuner, key, configs, choose)

    with mock.patch.multiple(Autotuner, run=run, check_disk_cache=check):
        yield
