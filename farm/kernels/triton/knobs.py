"""An autotuned kernel is one knob, `triton.KERNEL`, whose value spells a whole config."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from registry import Unsupported
from registry.implementations import TRITON


class Expanded(Unsupported):
    """A candidate met a kernel for which it has no config."""


def triton_knobs(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name.startswith(TRITON)}


def spelled(options: Mapping[str, Any]) -> str:
    """Such as `BLOCK=64;num_stages=2;num_warps=4`."""
    return ";".join(f"{name}={value}" for name, value in sorted(options.items()))


def options_in(text: str) -> dict[str, str]:
    return {
        name.strip(): value.strip() for name, _, value in (each.partition("=") for each in text.split(";"))
    }


def widened(configs: Sequence[str], wider: Mapping[str, Sequence[Any]]) -> tuple[str, ...]:
    """The configs, and then each with every mix of the `wider` values of the options that it has."""
    more = (
        spelled(dict(zip(options, values, strict=True)))
        for options in map(options_in, configs)
        for values in itertools.product(
            *((own, *wider.get(TRITON + name, ())) for name, own in options.items())
        )
    )
    return tuple(dict.fromkeys([*configs, *more]))
