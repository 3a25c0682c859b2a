"""Remembers in a kernel's cache entry that a run found it wrong, so that it is never served to a program.

A fault may show on only one call in hundreds, which the check at a program's first call would miss. Runs still use
the entry, since they check it anew.
"""

import contextlib

from farm.core.errors import FarmError
from farm.kernels.recipe import Recipe
from farm.store.cache.cached_kernel import FailedCheck, entry_name, with_failed_check
from farm.store.cache.folder import Cache


def record_failed_check(recipe: Recipe, cache: Cache, failure: FailedCheck) -> None:
    """Adds the failure to the kernel's entry, unless that has one under the same or a wider tolerance."""
    if not recipe.pipeline.has_artifacts or earlier_failure(recipe, cache, failure.tolerance_scale):
        return
    if cache.get(name := entry_name(recipe.key_fields())):
        with contextlib.suppress(FarmError, OSError):  # A run can continue with a cache that is read-only.
            cache.put(name, with_failed_check(cache.path(name).read_bytes(), failure))


def earlier_failure(recipe: Recipe, cache: Cache, tolerance_scale: float) -> str | None:
    """Returns the reason if a run found the cached kernel wrong, under this tolerance or a wider one."""
    entry = cache.get(entry_name(recipe.key_fields())) if recipe.pipeline.has_artifacts else None
    if entry and entry.failed_check and entry.failed_check.tolerance_scale >= tolerance_scale:
        return f"it failed its check in a run: {entry.failed_check.message}"
    return None
