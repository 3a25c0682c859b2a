"""Puts a KernelBench model in a state in which its answer depends on all of its work, and on no chance.

A new norm layer has weights of 1 and biases of 0, so a solution that never reads them would seem right.
"""

import re
from typing import NamedTuple

import torch
from torch import Tensor, nn

_STATISTIC = re.compile(r"mean|var")
_DROPOUT = re.compile(r"drop", re.IGNORECASE)


class Neutral(NamedTuple):
    """A Neutral is a tensor of a model that holds only ones, or only zeros."""

    name: str
    tensor: Tensor
    role: tuple[int, float, bool]
    """The number of elements, their value, and whether they are statistics. A counterpart has the same role."""


def vary_weights(model: nn.Module) -> list[Neutral]:
    """Gives random values to the weights and statistics that are all ones or all zeros, and returns them."""
    generator = torch.Generator().manual_seed(0)
    varied = [
        neutral
        for neutral in _neutral_tensors(model)
        if isinstance(neutral.tensor, nn.Parameter) or "running_" in neutral.name
    ]
    for _, tensor, _ in varied:
        tensor.detach().add_((torch.rand(tensor.shape, generator=generator) - 0.5).to(tensor))
    # Training updates the statistics, so the values are copied.
    return [neutral._replace(tensor=neutral.tensor.detach().clone()) for neutral in varied]


def copy_weights(varied: list[Neutral], solution: nn.Module) -> None:
    """Gives a solution the problem's varied weights. They are matched by name, and the others by their order."""
    neutrals = _neutral_tensors(solution)
    for role in {neutral.role for neutral in varied}:
        sources = [neutral for neutral in varied if neutral.role == role]
        by_name, unnamed = {_plain(source.name): source for source in sources}, []
        for target in [neutral for neutral in neutrals if neutral.role == role]:
            if source := by_name.pop(_plain(target.name), None):
                _copy(source, target)
            else:
                unnamed.append(target)
        # Any other tensor of the solution may be a constant or a workspace of its own, so parameters go first.
        unnamed.sort(key=lambda target: not isinstance(target.tensor, nn.Parameter))
        for source, target in zip(by_name.values(), unnamed, strict=False):
            _copy(source, target)
        if len(sources) == 1:  # A solution may keep the layer, and also a copy of its parameter.
            for target in unnamed:
                if isinstance(target.tensor, nn.Parameter):
                    _copy(sources[0], target)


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
    for name, tensor in (*model.named_parameters(), *model.named_buffers(), *attributes):
        if (
            tensor.is_meta
            or nn.parameter.is_lazy(tensor)
            or not tensor.is_floating_point()
            or not tensor.numel()
        ):
            continue
        low, high = map(float, tensor.detach().aminmax())
        if low == high and low in (0.0, 1.0):
            is_statistic = bool(_STATISTIC.search(name.rpartition(".")[2]))
            found.setdefault(tensor.data_ptr(), Neutral(name, tensor, (tensor.numel(), low, is_statistic)))
    return list(found.values())


def _copy(source: Neutral, target: Neutral) -> None:
    target.tensor.detach().copy_(source.tensor.reshape(target.tensor.shape))


def _plain(name: str) -> str:
    return re.sub(r"[._]", "", name)
