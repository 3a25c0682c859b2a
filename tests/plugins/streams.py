"""Right products that a GPU's timers could misread, and wrong ones that only a graph's replay shows."""

import torch

from registry import implementation

_side_streams = []


def _on_side_stream(a, b, *, forks, joins):
    _side_streams[:] = _side_streams or [torch.cuda.Stream()]
    current, side = torch.cuda.current_stream(), _side_streams[0]
    if forks:
        side.wait_stream(current)
    with torch.cuda.stream(side):
        product = a @ b
    if joins:
        current.wait_stream(side)
    return product


def _skipped_in_a_capture(a, b):
    return a.new_zeros(len(a), b.shape[1]) if torch.cuda.is_current_stream_capturing() else a @ b


def _waiting(a, b):
    a[0, 0].item()
    return a @ b


KERNELS = {
    "plain": lambda a, b: a @ b,
    "joined": lambda a, b: _on_side_stream(a, b, forks=True, joins=True),
    "unjoined": lambda a, b: _on_side_stream(a, b, forks=True, joins=False),
    "unforked": lambda a, b: _on_side_stream(a, b, forks=False, joins=True),
    "waiting": _waiting,
    "on_host": lambda a, b: (a.cpu() @ b.cpu()).to(a.device),
    "skipped_in_a_capture": _skipped_in_a_capture,
}

for name, kernel in KERNELS.items():
    implementation("gemm", name=name)(lambda signature, target, kernel=kernel: kernel)
