"""Notices a model that uses CUDA or HIP graphs, whose replayed calls never reach PyTorch's dispatcher."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from farm.models.findings import ModelFailed

_ADVICE = (
    "it captures or replays a CUDA or HIP graph, inside which farm can neither see nor time a call; "
    "tune it with graphs off, and then warm it up and capture its graphs inside `with farm.apply(...)`"
)


@contextlib.contextmanager
def refusing_graphs() -> Iterator[None]:
    """Raises `ModelFailed` if the block used a graph. It raises at the end, so that no capture is left open."""
    graph_class, was_used = torch.cuda.CUDAGraph, False
    originals = {name: getattr(graph_class, name) for name in ("capture_begin", "replay")}

    def watch(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal was_used
            was_used = True
            return method(*args, **kwargs)

        return call

    for name, method in originals.items():
        setattr(graph_class, name, watch(method))
    try:
        yield
    except Exception as cause:
        if was_used:
            raise ModelFailed(_ADVICE) from cause
        raise
    finally:
        for name, method in originals.items():
            setattr(graph_class, name, method)
    if was_used:
        raise ModelFailed(_ADVICE)
