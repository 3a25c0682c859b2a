"""Runs a user's function on another device or in float64, whichever devices and dtypes its code names."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from registry.errors import Unsupported
from registry.problems.arguments import flattened

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_NEAR_LARGEST = 1e304
_CASTS = (Tensor.half, Tensor.bfloat16, Tensor.float)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | str) -> Iterator[None]:
    """Seeds the generators of the host and of one device, and restores all of them afterwards.

    It avoids `torch.manual_seed`, which would also reset every other GPU of the caller's program.
    """
    numpy = sys.modules.get("numpy")
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        if (device := torch.device(device)).type == "cuda":
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy:
            stack.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed % 2**32)
        yield


@contextlib.contextmanager
def drawing(seed: int, device: torch.device | str) -> Iterator[None]:
    """Seeds every generator that an inputs function is likely to use, and puts its tensors on the device."""
    with seeded(seed, device), torch.device(device), _Placing(torch.device(device)):
        yield


class _Placing(TorchFunctionMode):
    """This mode redirects tensors to one device, so that inputs written for `cuda` can be made without a GPU."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is Tensor.cuda:
            return args[0].to(self._device)
        if "cuda" in str(kwargs.get("device")):
            kwargs["device"] = self._device
        if func is Tensor.to:
            args = [
                self._device if isinstance(argument, str | torch.device) else argument for argument in args
            ]
        return func(*args, **kwargs)


def in_float64(function: Callable[..., Any], *inputs: Tensor) -> Any:
    """Calls a function in float64, so that its casts to 16 or 32 bits become casts to 64 bits.

    Casts to 8 bits and to integers are kept, because they quantize.
    """
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            return function(*inputs)
    except (RuntimeError, TypeError, AssertionError) as error:
        if not any(word in str(error).lower() for word in ("double", "float64", "dtype")):
            raise
        raise Unsupported(f"cannot be judged: the reference does not run in float64: {error}") from None
    finally:
        torch.set_default_dtype(default)


def with_extremes_of(dtype: str, result: Tensor) -> Tensor:
    """Returns a float64 result in which a fill such as `torch.finfo(x.dtype).min` is that of the given dtype."""
    narrow, largest = getattr(torch, dtype), torch.finfo(torch.float64).max
    if narrow not in _NARROW or not result.numel():
        return result
    low, high = result.aminmax()
    if low > -_NEAR_LARGEST and high < _NEAR_LARGEST:
        return result
    return torch.where(result.abs() < _NEAR_LARGEST, result, result / largest * torch.finfo(narrow).max)


class _Widening(TorchFunctionMode):
    """This mode turns every 16-bit and 32-bit float in a torch call into float64."""

    def __init__(self) -> None:
        super().__init__()
        # The original tensor is kept too, so that no other tensor can reuse its id.
        self._wide: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.view and (dtypes := [*filter(_is_dtype, (*args, *kwargs.values()))]):
            if args[0].dtype in (*_NARROW, torch.float64) and dtypes != [args[0].dtype]:
                raise Unsupported(
                    "cannot be judged: the reference reads a float's bits, which float64 changes"
                )
            return func(*args, **kwargs)
        args, kwargs = self._widened(args), {name: self._widened(value) for name, value in kwargs.items()}
        result = (Tensor.double if func in _CASTS else func)(*args, **kwargs)
        for leaf in flattened(result):
            if isinstance(leaf, Tensor) and leaf.dtype in _NARROW:
                name = getattr(func, "__name__", func)
                raise Unsupported(
                    f"cannot be judged: {name} gives {leaf.dtype} when the reference runs in float64"
                )
        return result

    def _widened(self, value: Any) -> Any:
        """Tensors that the function holds itself, such as a module's weights, are widened as they are used."""
        if isinstance(value, Tensor) and value.dtype in _NARROW:
            if id(value) not in self._wide:
                self._wide[id(value)] = value, value.double()
            return self._wide[id(value)][1]
        if type(value) in (tuple, list):
            return type(value)(map(self._widened, value))
        return torch.float64 if _is_dtype(value) and value in _NARROW else value


def _is_dtype(value: Any) -> bool:
    return isinstance(value, torch.dtype)
