"""Whether farm's medians agree with those of torch.utils.benchmark, which checks nothing between its calls.

The two take turns in one process, each on tensors of its own. The peer has two turns in each round, and the ratio of
those two shows the noise.
"""

import dataclasses
import math
import random
import statistics
import sys
from pathlib import Path

import torch
from harness import ROOT, Figures, run_parts
from torch.utils.benchmark import Timer

import farm
from farm.core.settings import Settings
from farm.engine.case_jobs import is_memory_bound
from farm.kernels.devices.cpu.device import Cpu
from farm.kernels.input_values import Inputs, copy_with_strides
from farm.measure.case_inputs import CaseInputs
from farm.measure.workspace import Workspace
from farm.store.cache.folder import Cache
from registry import problem
from registry.implementations import select

sys.path.insert(0, str(ROOT))
from tests.contestants import rows_in_turns

ROUNDS, PEER_SECONDS = 9, 0.15


@dataclasses.dataclass
class Weights:
    scale: torch.Tensor
    shift: torch.Tensor


def row():
    return torch.randn(4, 64)


def in_place(x, y):
    return x.copy_(y)


# Each is the peer's statement, the problem's function and its inputs. They cover the ways to pass and return tensors.
SHORT_CALLS = {
    "two_tensors": ("f(a[0], a[1])", lambda x, y: x + y, lambda: (row(), row())),
    "a_number": ("f(a[0], 0.5)", lambda x, scale: x * scale, lambda: (row(), 0.5)),
    "keywords": ("f(x=x, y=y)", lambda x, y: x + y, lambda: {"x": row(), "y": row()}),
    "a_list": ("f(a[0])", lambda parts: torch.cat(parts), lambda: ([row(), row()],)),
    "a_dataclass": (
        "f(a[0], a[1])",
        lambda x, w: torch.addcmul(w.shift, x, w.scale),
        lambda: (row(), Weights(row(), row())),
    ),
    "a_module": (
        "f(a[0], a[1])",
        lambda x, layer: layer(x),
        lambda: (row(), torch.nn.Linear(64, 8).requires_grad_(False)),
    ),
    "returns_a_dict": (
        "f(a[0], a[1])",
        lambda x, y: {"sum": x + y, "top": x.amax(1)},
        lambda: (row(), row()),
    ),
    "returns_a_namedtuple": ("f(a[0])", lambda x: x.max(1), lambda: (row(),)),
    "updates_an_input": ("f(a[0], a[1])", in_place, lambda: (row(), row())),
}


def farm_median(signature, workspace: Workspace) -> float:
    """Checks and times the case as a worker of `farm run` does."""
    (measured,) = rows_in_turns(CaseInputs(signature, workspace, 0), workspace, [""])
    assert measured["status"] == "ok", measured["message"]
    return measured["median_us"]


def peer_median(statement: str, names: dict) -> float:
    return 1e6 * Timer(statement, globals=names).blocked_autorange(min_run_time=PEER_SECONDS).median


def compare(cases: dict, folder: Path, figures: Figures) -> None:
    """`cases` holds, by name, a signature and a function that times the peer on new tensors."""
    torch.set_num_threads(1)
    device = Cpu(settings := Settings(), 2**33)
    device.prepare_for_cases()
    workspace = Workspace(
        device=device, settings=settings, cache=Cache(folder), scratch=folder, report=lambda phase: None
    )
    shifts, noises = [], []
    for name, (signature, peer) in cases.items():
        turns = [lambda signature=signature: farm_median(signature, workspace), peer, peer]
        rounds = [{at: turns[at]() for at in random.sample(range(3), 3)} for _ in range(ROUNDS)]
        shift, noise = (statistics.median(times[at] / times[1] for times in rounds) for at in (0, 2))
        peer_us = statistics.median(times[1] for times in rounds)
        print(f"  {shift:.2f}x (the peer again: {noise:.2f}x) at {peer_us:,.1f} us: {name[:70]}", flush=True)
        shifts.append(shift)
        noises.append(noise)
    figures.note(f"{len(shifts)} cases over the peer, median", statistics.median(shifts), "x")
    figures.note(
        "the peer over itself, furthest from 1", max(noises, key=lambda ratio: abs(math.log(ratio))), "x"
    )
    figures.at_least("the smallest", min(shifts), 0.9, "x")
    figures.at_most("the largest", max(shifts), 1.1, "x")


def memory_bound(folder: Path, figures: Figures) -> None:
    def peer_of(signature):
        def peer() -> float:
            device = Cpu(Settings(), 0)
            tensors = list(map(copy_with_strides, Inputs(signature, device.torch_device, 0).tensors))
            return peer_median("f(*a)", {"f": select(signature, device.target)[1], "a": tensors})

        return peer

    shipped = farm.parse(sorted((ROOT / "workloads").glob("*.txt"))).cases
    signatures = {case.command: case.signature for case in shipped if is_memory_bound(case.signature)}
    compare(
        {name: (signature, peer_of(signature)) for name, signature in signatures.items()}, folder, figures
    )


def short_calls(folder: Path, figures: Figures) -> None:
    def case_of(name, statement, function, inputs):
        def peer() -> float:
            made = inputs()
            return peer_median(
                statement, {"f": function, **(made if isinstance(made, dict) else {"a": made})}
            )

        problem(inputs=inputs, name=name)(function)
        (listed := folder / "list.txt").write_text(name)
        return farm.parse(listed).cases[0].signature, peer

    compare({name: case_of(name, *parts) for name, parts in SHORT_CALLS.items()}, folder, figures)


if __name__ == "__main__":
    run_parts(__doc__, memory_bound, short_calls)
