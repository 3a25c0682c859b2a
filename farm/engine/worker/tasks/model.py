"""A slot's task: makes the model from its file, and does one step with it."""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from farm.core.errors import FarmError
from farm.engine.worker.context import Context
from farm.inputs.models import model_and_inputs
from farm.kernels.devices.gpu.miopen_layouts import users_layout_switches
from farm.kernels.plugins import load_shipped, module_name
from farm.models.findings import RunModel
from farm.models.model_under_test import ModelUnderTest


@users_layout_switches()
def run(task: RunModel, context: Context) -> Any:
    """Makes the model, and returns what the task's step found."""
    context.enter("making the model", seconds=task.seconds)
    try:
        call = _made(task, context)
    except FarmError as error:
        raise FarmError(str(error).replace("the plugin ", "")) from None
    subject = ModelUnderTest(
        call,
        context.settings,
        context.cache,
        lambda: context.enter("calling the model", seconds=task.seconds),
    )
    return getattr(subject, task.step)(*[task.entries] * (task.entries is not None))


def _made(task: RunModel, context: Context) -> Callable[[], Any]:
    sys.argv = [task.source.origin]
    sys.path += [os.path.dirname(task.source.origin), os.getcwd()]
    torch.manual_seed(context.settings.seed)  # so that random weights are the same in every process
    if module_name(task.source) not in sys.modules:  # it may be a plugin too
        load_shipped([task.source], context.scratch / "model")
    if not callable(factory := getattr(sys.modules[module_name(task.source)], task.factory, None)):
        raise FarmError(f"the file has no function named {task.factory}")
    model, arguments, keywords = model_and_inputs(factory())

    def call() -> Any:
        """A function chooses for itself, so that it can be a training step."""
        with torch.set_grad_enabled(not isinstance(model, torch.nn.Module)):
            return model(*arguments, **keywords)

    return call
