"""Makes the analysis of an LSTM, a GRU or an RNN take the same time for any length of sequence."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_ARGUMENTS = 9


class StepsAsBatch(TorchFunctionMode):
    """This mode runs all time steps of a recurrent layer on meta tensors as one step with a larger batch.

    PyTorch would run a dozen ops in Python for every step. The shapes and the FLOPs are the same either way, and
    meta tensors have no values that could differ.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The form for packed sequences has its weights in the place of the flag.
        is_padded = func in _RECURRENT and len(args) == _ARGUMENTS and isinstance(args[3], bool)
        if is_padded and args[0].is_meta:
            return _in_one_step(func, *args)
        return func(*args, **(kwargs or {}))


def _in_one_step(
    run: Any,
    x: Tensor,
    state: Any,
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    x = x.transpose(0, 1) if is_batch_first else x
    (steps, batch), per_layer = x.shape[:2], len(weights) // layers
    x = x.reshape(1, steps * batch, -1)
    states = [tensor.chunk(layers) for tensor in ([state] if isinstance(state, Tensor) else state)]
    finals = []
    for layer in range(layers):
        initial = [chunks[layer].repeat(1, steps, 1) for chunks in states]
        if x.requires_grad:  # A step's state depends on the input, so the backward pass goes through it.
            initial = [tensor + x[..., :1] for tensor in initial]
        own_weights = weights[layer * per_layer : (layer + 1) * per_layer]
        given = initial[0] if isinstance(state, Tensor) else initial
        x, *final = run(x, given, own_weights, has_biases, 1, 0.0, is_training, is_bidirectional, False)
        finals.append([tensor[:, :batch] for tensor in final])
    output = x.reshape(steps, batch, -1)
    return output.transpose(0, 1) if is_batch_first else output, *map(torch.cat, zip(*finals, strict=True))
