"""Pickles a launch, so that another process can compile its kernel without importing the user's files.

A process that has imported Triton with TRITON_INTERPRET=1 cannot compile, since Triton's own library is then
interpreted too.
"""

import ast
import importlib
import inspect
import io
import marshal
import pickle
import textwrap
import types
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import ConstexprFunction, JITFunction

from farm.kernels.triton.unbacked import unbacked_tensor

_ALIGNMENT = 16  # Triton compiles another kernel for a pointer that is not a multiple of this.
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def pickle_launch(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """Returns a pickle of the three arguments, in which kernels are compilable and tensors have no values."""
    _LaunchPickler(stream := io.BytesIO()).dump((kernel, args, kwargs))
    return stream.getvalue()


class _LaunchPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, torch.Tensor):
            shift = value.data_ptr() % _ALIGNMENT // value.element_size()
            return _make_tensor, (tuple(value.shape), value.stride(), value.dtype, shift)
        if isinstance(value, tl.constexpr):
            return tl.constexpr, (value.value,)
        is_kernel = isinstance(value, InterpretedFunction | JITFunction | ConstexprFunction)
        function = value.fn if is_kernel else value
        if not isinstance(function, types.FunctionType):
            return NotImplemented
        # The interpreter has no libdevice, so users replace its functions. The compiler needs the real ones.
        for name, replacement in vars(libdevice).items():
            if replacement is value:
                return _look_up, (libdevice.__name__, name)
        if function.__module__.startswith("triton."):
            return _look_up, (function.__module__, function.__name__)
        if not is_kernel:
            return NotImplemented
        given = value.kwargs if isinstance(value, InterpretedFunction) else vars(value)
        options = {name: given[name] for name in _JIT_OPTIONS if name in given}
        return _make_kernel, (None if isinstance(value, ConstexprFunction) else options, *_parts_of(function))


def _parts_of(function: types.FunctionType) -> tuple[Any, ...]:
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    definition.decorator_list = []
    names = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
    names = (names - set(function.__code__.co_varnames)) | {"__name__"}
    return (
        marshal.dumps(function.__code__),
        {name: value for name, value in function.__globals__.items() if name in names},
        [cell.cell_contents for cell in function.__closure__ or ()],
        function.__defaults__,
        function.__annotations__,
    )


def _make_kernel(
    options: dict[str, Any] | None,
    code: bytes,
    namespace: dict[str, Any],
    closure: list[Any],
    defaults: tuple[Any, ...] | None,
    annotations: dict[str, Any],
) -> Any:
    cells = tuple(map(types.CellType, closure))
    function = types.FunctionType(marshal.loads(code), namespace, None, defaults, cells)
    function.__annotations__ = annotations
    return triton.constexpr_function(function) if options is None else triton.jit(**options)(function)


def _make_tensor(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, shift: int) -> Any:
    return unbacked_tensor((2, *shape), (shift, *strides), dtype)[1]


def _look_up(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)
