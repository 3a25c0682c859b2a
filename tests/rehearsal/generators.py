"""Each GPU's default generator. Its state is only its seed, since the CPU's generator draws the numbers."""

import torch

from tests import rehearsal

_seeds = {}


def _index(device):
    index = device if isinstance(device, int) else torch.device(device).index
    return torch.cuda.current_device() if index is None else index


def _seed_all(seed):
    _seeds.update(dict.fromkeys(range(len(rehearsal.visible_gpus())), seed))


def _get_state(device="cuda"):
    seed = _seeds.get(_index(device), 0) % 2**64
    return torch.frombuffer(bytearray(seed.to_bytes(8)), dtype=torch.uint8)


def _set_state(state, device="cuda"):
    # Dynamo restores the state while its fake tensors are active.
    with torch.utils._python_dispatch._disable_current_modes():
        _seeds[_index(device)] = int.from_bytes(state.tolist())


def install():
    """This replaces the functions of `torch.cuda` that seed, save and restore a generator."""
    vars(torch.cuda).update(
        manual_seed=lambda seed: _seeds.update({_index("cuda"): seed}),
        manual_seed_all=_seed_all,
        initial_seed=lambda: _seeds.get(_index("cuda"), 0),
        get_rng_state=_get_state,
        set_rng_state=_set_state,
    )
