"""Runs a model once and lists its calls."""

from typing import Any

from farm.core import torch_internals
from farm.core.errors import FarmError
from farm.inputs.capture.result import Capture


def capture(model: Any, /, *inputs: Any, backward: bool = True, **keyword_inputs: Any) -> Capture:
    """The calls of `model(*inputs, **keyword_inputs)`, and of the backward pass from its outputs.

    The model runs as it is, in training or evaluation mode, but on copies: its parameters, gradients,
    buffers and other attributes, the inputs with all that they hold, and the random state are left as they were.
    """
    import torch

    from farm.inputs.capture.copies import Copier, attributes_copied, random_state_kept
    from farm.inputs.capture.recorder import Recorder

    if not isinstance(model, torch.nn.Module):
        raise FarmError(f"capture takes a torch.nn.Module, not a {type(model).__name__}")
    state = dict(model.named_parameters()) | dict(model.named_buffers())
    if any(map(torch.nn.parameter.is_lazy, state.values())):
        raise FarmError("the model has lazy parameters, which a capture would initialise; call it once first")

    recorder = Recorder()
    with torch.inference_mode(False), torch.set_grad_enabled(backward):
        copier = Copier(model)
        state, args, kwargs = copier.copy((state, inputs, keyword_inputs))
        with attributes_copied(model, copier), random_state_kept(copier.gpus):
            with recorder:
                result = torch.func.functional_call(model, state, args, kwargs)
            if backward:
                outputs = _differentiable(result)
                gradients = [torch.ones_like(each) for each in outputs]
                with recorder:
                    torch.autograd.backward(outputs, gradients)
    return recorder.result()


def _differentiable(result: Any) -> list[Any]:
    outputs = [each for each in torch_internals.tree_leaves(result) if getattr(each, "requires_grad", False)]
    if not outputs:
        raise FarmError("the model returns no tensor that needs a gradient; pass backward=False")
    return outputs
