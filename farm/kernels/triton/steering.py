"""Sees which autotuned kernels a function launches, and makes them run a chosen config."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpretedFunction

from farm.core.errors import FarmError
from farm.kernels.triton.knobs import Expanded, format_options, options_in, value_of
from registry import Unsupported
from registry.implementations import TRITON

_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_NO_GPU = "0 active drivers"
# An interpreted kernel gets this from a function, such as `tl.sum`, that was defined while the interpreter was off.
_NOT_INTERPRETED = "Cannot call @triton.jit'd outside of the scope of a kernel"


@dataclass
class SeenKernels:
    """This records the autotuned kernels that a call has launched."""

    on_kernel: Callable[["SeenKernels"], None]
    """This is called for each new kernel before it runs, since the kernel may crash."""
    stops_at_new: bool
    configs: dict[str, list[str]] = field(default_factory=dict)
    """For each knob, these are the configs that are left after the kernel's own pruning."""
    chosen: dict[str, str] = field(default_factory=dict)
    """For each knob, this is the config that Triton's own autotuner chose."""
    is_interpreted: bool = False


Chooser = Callable[[Autotuner], Autotuner | None]
"""A Chooser returns a copy of an autotuner with only the chosen config, or None if no config was chosen."""

_chooser: ContextVar[Chooser | None] = ContextVar("chooser", default=None)
_seen: ContextVar[SeenKernels | None] = ContextVar("seen", default=None)


def knob_of(tuner: Autotuner) -> str:
    """Returns the name of the knob for an autotuned kernel."""
    return TRITON + tuner.base_fn.__name__


def force_configs(function: Callable[..., Any], knobs: Mapping[str, str]) -> Callable[..., Any]:
    """Returns a function whose autotuned kernels run the configs that `knobs` gives."""
    _intercept()

    @functools.cache
    def chooser(tuner: Autotuner) -> Autotuner | None:
        return _with_only(tuner, config_from(tuner, text)) if (text := knobs.get(knob_of(tuner))) else None

    def call(*inputs: Any) -> Any:
        token = _chooser.set(chooser)
        try:
            return function(*inputs)
        except triton.OutOfResources as error:
            raise Unsupported(f"it cannot launch: {error}") from None
        finally:
            _chooser.reset(token)

    return call


@contextlib.contextmanager
def watch_kernels(seen: SeenKernels) -> Iterator[None]:
    """Records in `seen` the autotuned kernels that are launched during the block."""
    _intercept()
    token = _seen.set(seen)
    try:
        yield
    except (RuntimeError, InterpreterError) as error:
        if advice := _advice_on_interpreter(error):
            raise FarmError(advice) from error
        raise
    finally:
        _seen.reset(token)


def _advice_on_interpreter(error: Exception) -> str | None:
    if str(error).startswith(_NO_GPU):
        return "Triton finds no GPU. To check answers on the CPU, set TRITON_INTERPRET=1 before Triton is imported"
    if isinstance(error, InterpreterError) and _NOT_INTERPRETED in str(error):
        return "TRITON_INTERPRET=1 was set too late. Set it before Triton is imported"
    return None


def config_from(tuner: Autotuner, text: str) -> triton.Config:
    """Returns the listed config that the text describes.

    If none is listed, it copies the most similar config and changes its values, because that config has the
    `pre_hook` that is needed.
    """
    wanted = options_in(text)
    nearest = min(tuner.configs, key=lambda listed: len(options_in(text_of(listed)).items() ^ wanted.items()))
    if options_in(text_of(nearest)) == wanted:
        return nearest
    known = {str(value): value for listed in tuner.configs for value in listed.all_kwargs().values()}
    config = copy.copy(nearest)
    config.kwargs = dict(config.kwargs)
    for name, word in wanted.items():
        if name not in _LAUNCH_OPTIONS and not any(name in listed.kwargs for listed in tuner.configs):
            raise Unsupported(f"the configs of {tuner.base_fn.__name__} have no {name}")
        (vars(config) if name in _LAUNCH_OPTIONS else config.kwargs)[name] = known.get(word, value_of(word))
    return config


def text_of(config: triton.Config) -> str:
    """Returns the config as the value of a knob."""
    return format_options(
        {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
    )


def _with_only(tuner: Autotuner, config: triton.Config) -> Autotuner:
    only = copy.copy(tuner)
    only.configs = [config]
    return only


def prune_configs(tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[triton.Config]:
    """Returns the configs that the kernel's own pruning leaves for these arguments."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs


@functools.cache
def _intercept() -> None:
    stock_run, stock_interpreter = Autotuner.run, InterpretedFunction.run

    def run(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        chooser, seen = _chooser.get(), _seen.get()
        only = chooser(tuner) if chooser else None
        if seen and knob_of(tuner) not in seen.configs:
            seen.configs[knob_of(tuner)] = list(map(text_of, prune_configs(tuner, args, kwargs)))
            seen.on_kernel(seen)
            if seen.stops_at_new and not only:
                raise Expanded(f"the configs of {tuner.base_fn.__name__} are tried one by one")
        if only:
            return stock_run(only, *args, **kwargs)
        if triton.knobs.runtime.interpret:  # The interpreter cannot time configs.
            tuner = _with_only(tuner, prune_configs(tuner, args, kwargs)[0])
        result = stock_run(tuner, *args, **kwargs)
        if seen:
            seen.chosen[knob_of(tuner)] = text_of(tuner.best_config)
        return result

    def interpret(function: InterpretedFunction, *args: Any, **kwargs: Any) -> Any:
        if seen := _seen.get():
            seen.is_interpreted = True
            if any(
                str(getattr(argument, "dtype", "")) == "torch.bfloat16"
                for argument in (*args, *kwargs.values())
            ):
                raise Unsupported("Triton's interpreter computes bfloat16 wrongly; check float16 or float32")
        with np.errstate(all="ignore"):  # A GPU gives inf and NaN silently, and right kernels rely on that.
            return stock_interpreter(function, *args, **kwargs)

    Autotuner.run, InterpretedFunction.run = run, interpret
