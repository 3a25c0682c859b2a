"""Which entries of a database can serve this process, and their functions."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from farm.cache.loading import cached_kernel
from farm.cache.lookup import Miss
from farm.cache.store import Cache, cache_root
from farm.database.entry import Entry
from farm.database.reading import Database, read_database
from farm.errors import FarmError
from farm.plan import case_job
from farm.plugins import plugins_loaded
from farm.settings import Settings, flag
from farm.tune.outcomes import WIN
from farm.tune.trials import Candidate
from farm.vendors import solution_text
from farm.version import __version__
from farm.wording import counted
from farm.worker.building import recipe_on
from farm.worker.devices.base import uses_tf32
from farm.worker.devices.gpu import has_tf32
from farm.worker.devices.here import name_here, target_here
from farm.worker.kernel import Kernel
from farm.worker.searches import replaying
from farm.workloads import Case
from registry import ParseError, RegistryError, Signature, Target, Unsupported, parse_command
from registry.catalog import op_named
from registry.op import AtenCall
from registry.signature import CONVOLUTION, PRODUCT

log = logging.getLogger("farm")

_TORCH_ITSELF = Candidate("eager", "torch")
_LEAST_SAVING_US = 10


@dataclass(eq=False)
class Winner:
    entry: Entry
    case: Signature
    call: AtenCall
    target: Target
    function: Callable[..., Any]
    was_used: bool = False


def aten_call(case: Signature) -> AtenCall | None:
    hook = op_named(case.op).to_aten
    return hook(case) if hook else None


def load_winners(file: str | os.PathLike[str], settings: Settings) -> tuple[list[Winner], dict[str, str]]:
    """The usable ones, and by command the reason why each other is not. Both kinds of doubt are logged."""
    database, cache = read_database(file), Cache(cache_root(settings.cache))
    winners, left_out = [], {}
    with plugins_loaded(settings.plugin):
        for target, environment in _places_here(database):
            if refusal := database.refusal(database.by_key, environment):
                raise FarmError(refusal.replace("the --plugin", "plugin="))
            for caveat in database.caveats(database.by_key, environment, {"tolerance_scale": 1.0}):
                log.warning("%s", caveat)
            for entry in database.winners(database.by_key, environment):
                if entry.verdict == WIN and entry.winner != _TORCH_ITSELF:
                    try:
                        winners.append(_loaded(entry, target, cache))
                    except (Unsupported, ParseError, RegistryError, FarmError) as cause:
                        left_out[entry.command] = str(cause)
    for reason, number in Counter(left_out.values()).items():
        log.warning("%s, %s left out: %s", database.file, counted(number, "winner"), reason)
    return winners, left_out


def _places_here(database: Database) -> Iterator[tuple[Target, dict[str, Any]]]:
    """The CPU and the current GPU, as far as the database is about them. Asking about a GPU starts CUDA."""
    on_cpu = {entry.target.startswith("cpu:") for entry in database.entries}
    devices = ["cpu"] * (True in on_cpu) + ["gpu"] * (False in on_cpu and torch.cuda.is_available())
    for device in devices or ["cpu"]:
        target = target_here(device)
        place = {"target": str(target), "device": name_here(device), "threads": torch.get_num_threads()}
        yield target, place | {"torch": str(torch.__version__), "farm": __version__}


def _loaded(entry: Entry, target: Target, cache: Cache) -> Winner:
    case = next((each for each in parse_command(entry.command) if each.key == entry.key), None)
    if case is None:
        raise Unsupported("its key is not that of its command")
    if (call := aten_call(case)) is None:
        raise Unsupported(f"{case.op} stands in for no whole PyTorch call; tune a capture of the model")
    if (entry.default_us or 0.0) - entry.tuned_us < _LEAST_SAVING_US:
        raise Unsupported(f"it saves under {_LEAST_SAVING_US} us, much of which would be spent on finding it")
    if (
        _paced(entry.default_us, entry.default_launch_us) - _paced(entry.tuned_us, entry.launch_us)
        < _LEAST_SAVING_US
    ):
        raise Unsupported("launching it takes the host so long that the GPU would wait for it")
    if entry.default.backend != "eager":
        raise Unsupported("it was not measured against eager; add --backend eager to farm tune")
    if target.kind != "cpu" and (difference := _other_arithmetic(entry, case, target)):
        raise Unsupported(difference)
    job = case_job(
        Case(case, entry.key, entry.command, entry.count, "", 0), 0, "", backend=entry.winner.backend
    )
    job = replace(job, implementation=entry.winner.implementation, config=entry.winner.config)
    try:
        recipe = recipe_on(job, case, target, torch.get_num_threads())
        kernel = cached_kernel(cache, replaying(recipe, solution_text(entry.solution)))
    except Miss as cause:
        raise Unsupported(f"not in the cache, which farm cache build --tuning-db fills: {cause}") from None
    if type(kernel) is not Kernel:
        raise Unsupported(f"{entry.winner.backend} has memory of its own, and copying to it was not timed")
    return Winner(entry, case, call, target, kernel.function)


def _paced(device_us: float | None, launch_us: float | None) -> float:
    """The host queues a call while the device runs the one before, so the slower of the two sets the pace."""
    return max(device_us or 0.0, launch_us or 0.0)


def _other_arithmetic(entry: Entry, case: Signature, target: Target) -> str | None:
    """Under other settings the program's default is another kernel than the one that the winner beat."""
    backends: Any = torch.backends
    matmul, is_convolution = backends.cuda.matmul, case.motif == CONVOLUTION
    if case.dtype == "float32" and case.multiplies and has_tf32(target):
        is_on = (backends.cudnn.conv if is_convolution else matmul).fp32_precision == "tf32"
        if is_on != uses_tf32(case, entry.setting("tf32")):
            wanted = "all" if matmul.fp32_precision == "tf32" else "conv" if is_on else "off"
            return f"this program has TF32 {'on' if is_on else 'off'}; tune with --tf32 {wanted}"
    switches = {}
    if is_convolution:
        switches["cudnn_benchmark"] = backends.cudnn.benchmark
    if case.motif == PRODUCT and (half := {"float16": "fp16", "bfloat16": "bf16"}.get(case.dtype)):
        switches["reduced_precision_sums"] = getattr(matmul, f"allow_{half}_reduced_precision_reduction")
    for name, is_on in switches.items():
        if is_on != entry.setting(name):
            return f"this program runs {'with' if is_on else 'without'} what {flag(name)} sets; tune likewise"
    return None
