"""Puts a KernelBench model in a state in which its answer depends on all of its work, and on no chance.

A new norm layer has weights of 1 and biases of 0, so a solution that never reads them would seem right.
Such tensors get other values at the moment when they are filled, since `__init__` may go on to copy or fold them.
Their names are known only afterwards, so the model is built twice.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.overrides import TorchFunctionMode

_STATISTIC = re.compile(r"mean|var")
_FILLS = re.compile(r"(new_)?(ones|zeros?|full|fill|constant)(_like|_)?")
_DROPOUT = re.compile(r"drop", re.IGNORECASE)


class Neutral(NamedTuple):
    """A Neutral is a tensor of a model that holds only ones, or only zeros."""

    name: str
    tensor: Tensor
    role: tuple[int, float, bool]
    """The number of elements, their value, and whether they are statistics. A counterpart has the same role."""
    is_in_layer: bool
    """This is true if it belongs to one of torch's own layers."""


Fill = tuple[int, int]
"""A fill is known by its number of elements, and by how many fills of that size came before it."""


class _Filling(TorchFunctionMode):
    """This mode records each tensor that is filled with a constant, and gives the chosen fills other values."""

    def __init__(self, values: dict[Fill, Tensor]) -> None:
        super().__init__()
        self._values, self._counts = values, Counter[int]()
        self._latest: dict[tuple[int, int], tuple[Fill, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if _FILLS.fullmatch(getattr(func, "__name__", "")) and _has_values(result):
            size = result.numel()
            fill = size, self._counts[size]
            self._counts[size] += 1
            # The tensor is kept, so that no other one gets its address.
            self._latest[result.data_ptr(), size] = fill, result.detach()
            if fill in self._values:
                _copy(self._values[fill], result)
        return result

    def fill_of(self, tensor: Tensor) -> Fill | None:
        """Returns the fill that made the tensor, or None if it is a copy or was computed."""
        return self._latest.get((tensor.data_ptr(), tensor.numel()), (None,))[0]


def build_varied(construct: Callable[[], nn.Module]) -> tuple[nn.Module, list[Neutral]]:
    """Returns the problem's model, and its weights and statistics that got random values for ones or zeros."""
    generator, varied = torch.Generator().manual_seed(0), list[Neutral]()

    def choose(kept: list[Neutral], dropped: list[Neutral]) -> Iterator[tuple[Neutral, Neutral]]:
        for neutral in kept:
            if isinstance(tensor := neutral.tensor, nn.Parameter) or "running_" in neutral.name:
                noise = torch.rand(tensor.shape, generator=generator) - 0.5
                varied.append(neutral._replace(tensor=tensor.detach() + noise.to(tensor)))
                yield varied[-1], neutral

    return _build(construct, choose), varied


def build_with_weights(construct: Callable[[], nn.Module], varied: list[Neutral]) -> nn.Module:
    """Returns a solution's model, which has the problem's varied weights."""
    return _build(construct, functools.partial(_match, varied))


def _build(
    construct: Callable[[], nn.Module],
    choose: Callable[[list[Neutral], list[Neutral]], Iterator[tuple[Neutral, Neutral]]],
) -> nn.Module:
    """`choose` takes the tensors of the model and of the layers that it dropped, and pairs values with them."""
    layers: dict[int, nn.Module] = {}

    def note(layer: nn.Module, *_: Any) -> None:
        layers[id(layer)] = layer

    with (
        register_module_parameter_registration_hook(note),
        register_module_buffer_registration_hook(note),
        _Filling({}) as first,
    ):
        model = construct()
    kept, own = _neutral_tensors(model), set(map(id, model.modules()))
    addresses = {neutral.tensor.data_ptr() for neutral in kept}
    dropped = [
        neutral._replace(name="")
        for key in layers
        if key not in own
        for neutral in _neutral_tensors(layers[key])
        if neutral.tensor.data_ptr() not in addresses and first.fill_of(neutral.tensor)
    ]
    layers.clear()
    pairs = list(choose(kept, dropped))
    if values := {fill: source.tensor for source, target in pairs if (fill := first.fill_of(target.tensor))}:
        del model  # A large model may not fit twice.
        with _Filling(values):
            model = construct()
    # No fill has made the tensors of a layer that `deepcopy` gave, so those get their values now.
    by_name = {target.name: source for source, target in pairs}
    for neutral in _neutral_tensors(model):
        if source := by_name.get(neutral.name):
            _copy(source.tensor, neutral.tensor)
    return model


def _match(
    varied: list[Neutral], kept: list[Neutral], dropped: list[Neutral]
) -> Iterator[tuple[Neutral, Neutral]]:
    """Pairs the problem's varied weights with a solution's tensors by name, and the others by their order."""
    for role in {neutral.role for neutral in varied}:
        sources = [neutral for neutral in varied if neutral.role == role]
        by_name, unnamed = {_plain(source.name): source for source in sources}, []
        for target in [neutral for neutral in (*kept, *dropped) if neutral.role == role]:
            if source := by_name.pop(_plain(target.name), None):
                yield source, target
            else:
                unnamed.append(target)
        # Any other tensor may be a constant or a workspace, so parameters go first. If a layer was dropped, the
        # solution's own tensors may be folded from it, so the layers go before those.
        has_dropped = any(not target.name for target in unnamed)
        unnamed.sort(
            key=lambda target: (
                has_dropped and not target.is_in_layer,
                not isinstance(target.tensor, nn.Parameter),
            )
        )
        yield from zip(by_name.values(), unnamed, strict=False)
        if (
            len(sources) == 1
        ):  # A solution may keep the layer, and also a parameter of its own for the same weight.
            yield from ((sources[0], target) for target in unnamed if isinstance(target.tensor, nn.Parameter))


def turn_off_dropout(model: nn.Module) -> None:
    """Sets the rate of every dropout to 0: that of a layer, and a number whose name says that it is one."""
    for module in model.modules():
        is_dropout = _DROPOUT.search(type(module).__name__)
        for name, value in list(vars(module).items()):
            if (
                type(value) is float
                and 0 < value <= 1
                and (_DROPOUT.search(name) or (is_dropout and name == "p"))
            ):
                setattr(module, name, 0.0)


def freeze_statistics(model: nn.Module) -> None:
    """Stops batch norms from updating their running statistics, which are no output, and which IREE cannot export."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            module.track_running_stats = False


def _neutral_tensors(model: nn.Module) -> list[Neutral]:
    attributes = [
        (f"{path}.{name}", value)
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    ]
    found: dict[int, Neutral] = {}
    owners = dict(model.named_modules())
    for name, tensor in (*model.named_parameters(), *model.named_buffers(), *attributes):
        if not _has_values(tensor):
            continue
        low, high = map(float, tensor.detach().aminmax())
        if low == high and low in (0.0, 1.0):
            is_statistic = bool(_STATISTIC.search(name.rpartition(".")[2]))
            is_in_layer = type(owners.get(name.rpartition(".")[0])).__module__.startswith("torch.")
            role = tensor.numel(), low, is_statistic
            found.setdefault(tensor.data_ptr(), Neutral(name, tensor, role, is_in_layer))
    return list(found.values())


def _has_values(tensor: Any) -> bool:
    return (
        isinstance(tensor, Tensor)
        and not (tensor.is_meta or nn.parameter.is_lazy(tensor))
        and tensor.layout == torch.strided
        and tensor.is_floating_point()
        and tensor.numel() > 0
    )


def _copy(source: Tensor, target: Tensor) -> None:
    target.detach().copy_(source.reshape(target.shape))


def _plain(name: str) -> str:
    return re.sub(r"[._]", "", name)
