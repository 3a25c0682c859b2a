"""Lets an observer follow the launches, addresses and integers of Triton's interpreter.

Triton has no public hooks for this, so the interpreter's private names are all used here, and nowhere else.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle

from farm.kernels.triton.addresses import Access, Argument

# These keys of a handle's attributes hold a pointer's argument, and the value that 64-bit arithmetic would give.
_ARGUMENT, _EXACT = "farm.argument", "farm.exact"
_REARRANGEMENTS = ("expand_dims", "broadcast", "reshape", "trans", "splat", "unsplat")
_OFFSET_ARITHMETIC = (np.add, np.subtract, np.multiply, np.left_shift)
_OWN_FOLDERS = (f"{Path(triton.__file__).parent}/", f"{Path(__file__).parents[2]}/")


class Observer:
    """An Observer is told what the interpreter does. This one lets everything happen."""

    def launch(self, run: Callable[[], None]) -> None:
        """Runs a launch."""
        run()

    def allow(self, access: Access) -> np.ndarray:
        """Returns the lanes of the access that may reach memory."""
        return access.active

    def note_wrap(self) -> None:
        """Is called when 32-bit arithmetic wraps, under `following_wraps`."""


def source_line() -> str:
    """Returns the function, file and line that the interpreted kernel has reached."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FOLDERS):
        frame = frame.f_back
    return f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"


@contextlib.contextmanager
def following_accesses(observer: Observer) -> Iterator[None]:
    """Asks the observer about each load, store and atomic operation of the block."""
    arguments: dict[int, Argument] = {}

    def launch(stock: Any, executor: Any, *args: Any, **kwargs: Any) -> None:
        observer.launch(lambda: stock(executor, *args, **kwargs))

    def copy_to_host(stock: Any, executor: Any, *given: Any) -> Any:
        args, kwargs = stock(executor, *given)
        arguments.clear()
        for name, value in (*zip(executor.arg_names, args, strict=False), *kwargs.items()):
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(tensor := getattr(item, "base", item), torch.Tensor):
                    arguments[id(item)] = Argument(name, tensor)
        for argument in arguments.values():
            argument.relatives = [other for other in arguments.values() if other.storage == argument.storage]
        return args, kwargs

    def convert(stock: Any, value: Any) -> Any:
        result = stock(value)
        if isinstance(result, tl.tensor):
            result.handle.attr[_ARGUMENT] = arguments.get(id(value))
            if result.dtype == tl.int64:  # The interpreter keeps some in 32 bits, which a GPU does not.
                result.handle.data = result.handle.data.astype(np.int64)
        return result

    def allowed(verb: str, pointers: Any, mask: Any) -> Any:
        shape, exact = pointers.data.shape, pointers.attr.get(_EXACT)
        access = Access(
            verb,
            pointers.attr.get(_ARGUMENT),
            pointers.data.astype(np.int64),
            _element_bytes(pointers),
            np.broadcast_to(True if mask is None else mask.data.astype(bool), shape),
            None if exact is None else np.broadcast_to(exact, shape),
        )
        return TensorHandle(np.array(observer.allow(access)), tl.int1)

    def load(stock: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        return stock(builder, pointers, allowed("loads", pointers, mask), *rest, **named)

    def store(stock: Any, builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        return stock(builder, pointers, value, allowed("stores", pointers, mask), *rest)

    def update(stock: Any, builder: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        return stock(builder, op, pointers, value, allowed("atomically updates", pointers, mask), *rest)

    def swap(stock: Any, builder: Any, pointers: Any, *rest: Any) -> Any:
        spare = np.zeros(1, np.int64)  # A compare-and-swap has no mask, so refused lanes go here.
        lanes = allowed("atomically updates", pointers, None).data
        addresses = np.where(lanes, pointers.data, np.uint64(spare.ctypes.data))
        return stock(builder, TensorHandle(addresses, pointers.dtype), *rest)

    def derive(stock: Any, builder: Any, *args: Any) -> Any:
        result = stock(builder, *args)
        if result.dtype.scalar.is_ptr():
            result.attr[_ARGUMENT] = _first_handle(args).attr.get(_ARGUMENT)
        return result

    derivations = {f"create_{name}": derive for name in (*_REARRANGEMENTS, "addptr", "bitcast")}
    with (
        _wrapping(interpreter, _implicit_cvt=convert),
        _wrapping(GridExecutor, __call__=launch, _init_args_hst=copy_to_host),
        _wrapping(InterpreterBuilder, create_masked_load=load, create_masked_store=store, **derivations),
        _wrapping(InterpreterBuilder, create_atomic_rmw=update, create_atomic_cas=swap),
    ):
        yield


@contextlib.contextmanager
def following_wraps(observer: Observer) -> Iterator[None]:
    """Repeats 32-bit sums and products in 64 bits, so that an access knows which address was meant.

    Any other operation forgets the 64-bit value. A hash needs one, such as a remainder, to become an index.
    """

    def keep(result: Any, exact: np.ndarray) -> None:
        if (exact != result.data.astype(np.int64)).any():
            result.attr[_EXACT] = exact
            observer.note_wrap()

    def compute(stock: Any, builder: Any, left: Any, right: Any, op: Any) -> Any:
        result = stock(builder, left, right, op)
        if op in _OFFSET_ARITHMETIC and _can_be_offset(result):
            keep(result, op(_exact(left), _exact(right)))
        return result

    def cast(stock: Any, builder: Any, source: Any, *rest: Any) -> Any:
        result = stock(builder, source, *rest)
        changes_width = source.data.itemsize != result.data.itemsize  # A change of sign alone is meant.
        if changes_width and _can_be_offset(source) and _can_be_offset(result):
            keep(result, _exact(source))
        return result

    def advance(stock: Any, builder: Any, pointers: Any, offsets: Any) -> Any:
        result = stock(builder, pointers, offsets)
        if _EXACT in pointers.attr or _EXACT in offsets.attr:
            keep(result, _exact(pointers) + _element_bytes(pointers) * _exact(offsets))
        return result

    def rearrange(stock: Any, builder: Any, *args: Any) -> Any:
        result, source = stock(builder, *args), _first_handle(args)
        if _EXACT in source.attr:
            exact = TensorHandle(source.attr[_EXACT], tl.int64)
            result.attr[_EXACT] = stock(builder, *(exact if arg is source else arg for arg in args)).data
        return result

    with (
        _wrapping(InterpreterBuilder, binary_op=compute, create_int_cast=cast, create_addptr=advance),
        _wrapping(InterpreterBuilder, **{f"create_{name}": rearrange for name in _REARRANGEMENTS}),
    ):
        yield


@contextlib.contextmanager
def running_corners_only() -> Iterator[None]:
    """Runs only the last and the first program of each axis of a grid, in that order."""
    sizes: list[int] = []

    def launch(stock: Any, executor: Any, *args: Any, **kwargs: Any) -> None:
        grid = executor.grid

        def corners(named: dict[str, Any]) -> tuple[int, ...]:
            sizes[:] = (*map(int, grid(named) if callable(grid) else grid), 1, 1)[:3]
            return tuple(min(size, 2) for size in sizes)

        executor.grid = corners
        stock(executor, *args, **kwargs)

    def set_sizes(stock: Any, builder: Any, *_: int) -> None:
        stock(builder, *sizes)

    def set_program(stock: Any, builder: Any, *corner: int) -> None:
        stock(builder, *(0 if step else size - 1 for step, size in zip(corner, sizes, strict=True)))

    with (
        _wrapping(GridExecutor, __call__=launch),
        _wrapping(InterpreterBuilder, set_grid_dim=set_sizes, set_grid_idx=set_program),
    ):
        yield


@contextlib.contextmanager
def counting_work(on_launch: Callable[[int], None], on_load: Callable[[], None]) -> Iterator[None]:
    """Calls `on_launch` with the number of programs before each launch, and `on_load` before each load."""

    def set_sizes(stock: Any, builder: Any, *sizes: int) -> None:
        on_launch(math.prod(sizes))
        stock(builder, *sizes)

    def load(stock: Any, *args: Any, **named: Any) -> Any:
        on_load()
        return stock(*args, **named)

    with _wrapping(InterpreterBuilder, set_grid_dim=set_sizes, create_masked_load=load):
        yield


def _wrapping(owner: Any, **wrappers: Callable[..., Any]) -> Any:
    """Replaces functions of the owner for a block. Each wrapper gets the stock function first."""

    def bind(wrapper: Callable[..., Any], stock: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: wrapper(stock, *args, **kwargs)

    bound: dict[str, Any] = {name: bind(wrapper, getattr(owner, name)) for name, wrapper in wrappers.items()}
    return mock.patch.multiple(owner, **bound)


def _first_handle(args: tuple[Any, ...]) -> Any:
    return next(arg for arg in args if isinstance(arg, TensorHandle))


def _element_bytes(pointers: Any) -> int:
    return max(1, pointers.get_element_ty().primitive_bitwidth // 8)


def _can_be_offset(handle: Any) -> bool:
    return handle.data.dtype.kind in "iu" and handle.data.itemsize >= 4


def _exact(handle: Any) -> np.ndarray:
    return handle.attr[_EXACT] if _EXACT in handle.attr else handle.data.astype(np.int64)
