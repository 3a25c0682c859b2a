"""`farm.load_kernel` takes one kernel from the cache."""

from collections.abc import Callable
from typing import Any

from farm.commands.common import Path
from farm.core.arguments import type_checked
from farm.core.config import resolve


@type_checked
def load_kernel(command: str, *, config: Path | None = None, **settings: Any) -> Callable[..., Any]:
    """Returns one case's kernel, as a function of its input tensors, after checking it.

    It compiles only a native build that the cache lacks.

    Settings are those that `farm cache build` had, such as `cache` and `backend`. `FarmError` explains a miss, or a
    kernel that fails its check. With `tuning_db`, a size that was not tuned gets the config that the
    rule of `farm export` picks.
    """
    from farm.commands.cache import loading

    return loading.load_kernel(command, resolve(config, settings), names_backend="backend" in settings)
