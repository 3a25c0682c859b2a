"""Runs a model once and lists its calls."""

from collections.abc import Callable
from typing import Any

from farm.core import torch_internals
from farm.core.errors import FarmError
from farm.inputs.capture.result import Capture


def capture(model: Any, /, *inputs: Any, backward: bool = True, **keyword_inputs: Any) -> Capture:
    """Records the calls of `model(*inputs, **keyword_inputs)`, and of the backward pass from its outputs.

    The model runs as it is, in training or evaluation mode, but on copies: its parameters, gradients,
    buffers and other attributes, the inputs with all that they hold, and the random state are left as they were.
    Any other callable, such as `lambda: model.generate(x)`, is simply called, and only the random state is restored.
    """
    import torch

    from farm.inputs.capture.copies import Copier, copy_attributes, keep_random_state
    from farm.inputs.capture.recorder import Recorder

    if not callable(model):
        raise FarmError(f"capture takes a torch.nn.Module or a function, not a {type(model).__name__}")
    if not isinstance(model, torch.nn.Module):
        return capture_call(lambda: model(*inputs, **keyword_inputs), backward=backward)
    state = dict(model.named_parameters()) | dict(model.named_buffers())
    if any(map(torch.nn.parameter.is_lazy, state.values())):
        raise FarmError("the model has lazy parameters, which a capture would initialise; call it once first")

    recorder = Recorder()
    with torch.inference_mode(False), torch.set_grad_enabled(backward):
        copier = Copier(model)
        state, args, kwargs = copier.copy((state, inputs, keyword_inputs))
        with copy_attributes(model, copier), keep_random_state(copier.gpus):
            with recorder:
                result = torch.func.functional_call(model, state, args, kwargs)
            if backward:
                if not (outputs := _differentiable(result)):
                    raise FarmError("the model returns no tensor that needs a gradient; pass backward=False")
                gradients = [torch.ones_like(output) for output in outputs]
                with recorder:
                    torch.autograd.backward(outputs, gradients)
    return recorder.result()


def capture_call(call: Callable[[], Any], *, backward: bool) -> Capture:
    """Records the calls that a function makes.

    With `backward`, it also records the backward pass from the outputs that need a gradient, if there are any. It
    stores no gradient.
    """
    import torch

    from farm.inputs.capture.copies import gpus_in_use, keep_random_state
    from farm.inputs.capture.recorder import Recorder

    with keep_random_state(gpus_in_use()), Recorder() as recorder:
        result = call()
    if backward and (outputs := _differentiable(result)):
        gradients = [torch.ones_like(output) for output in outputs]
        with recorder:
            torch.autograd.grad(outputs, _leaves(outputs), gradients, allow_unused=True)
    return recorder.result()


def _differentiable(result: Any) -> list[Any]:
    return [value for value in torch_internals.tree_leaves(result) if getattr(value, "requires_grad", False)]


def _leaves(outputs: list[Any]) -> list[Any]:
    """Returns the leaf tensors of the autograd graph behind these outputs."""
    waiting, met = [output.grad_fn for output in outputs], {None}
    while waiting:
        if (node := waiting.pop()) not in met:
            met.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    leaves = [getattr(node, "variable", None) for node in met]
    return [tensor for tensor in (*leaves, *outputs) if getattr(tensor, "is_leaf", False)]
