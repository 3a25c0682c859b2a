"""`farm cache build`"""

import contextlib
import os

from farm.cache.findings import Finding
from farm.cache.models import build_model
from farm.cache.planning import Request
from farm.cache.precompiling import precompile
from farm.cache.store import Cache
from farm.coordinator.pools import Pools
from farm.errors import FarmError
from farm.progress import ProgressCallback
from farm.status import OK


def fill(request: Request, on_progress: ProgressCallback | None = None) -> list[Finding]:
    """Compiles what the cache lacks. A kernel that fails is a finding, not an exception."""
    settings = request.settings
    cache = Cache.created(settings.cache)
    if not os.access(cache.root, os.W_OK):
        raise FarmError(f"cannot write to the cache {cache.root}: it is read-only")
    findings = _kernels(request, on_progress) if request.jobs else []
    return findings + [
        build_model(cache, model, request.model_threads, settings.build_timeout) for model in request.models
    ]


def _kernels(request: Request, on_progress: ProgressCallback | None) -> list[Finding]:
    with contextlib.ExitStack() as cleanup:
        pools = Pools(request.settings, request.plugins, cleanup)
        compiled = precompile(
            pools, request.jobs, targets=request.targets, release_gpus=True, on_progress=on_progress
        )
        for pool in (pools.devices(), pools.cpus()):
            if pool.depot and pool.depot.failure:
                raise pool.depot.failure
    # A case whose winner is for another device may have nothing to compile on this one.
    return [Finding.of_row(each.row) for each in compiled if each.row["cache"] or each.row["status"] != OK]
