"""Builds a kernel: it chooses the implementation, compiles it unless it is cached, and loads it."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, Unpack

from farm.core.candidate import Candidate, config_text
from farm.core.errors import FarmError
from farm.core.rows import Row
from farm.kernels.backend import Program
from farm.kernels.backends import backend_named, pipeline_for
from farm.kernels.kernel import Kernel
from farm.kernels.knobs import split_config
from farm.kernels.recipe import Recipe
from farm.kernels.serving import ServingImplementation
from farm.kernels.triton.knobs import triton_knobs
from farm.store.cache.cached_kernel import encode, entry_name
from farm.store.cache.folder import Cache
from farm.store.cache.lookup import find
from registry import Signature, Target, Unsupported
from registry.implementation_record import Implementation
from registry.implementations import select


class Report(Protocol):
    """A Report is called as each phase of a build starts, with the row's columns that are known by then."""

    def __call__(self, phase: str, /, **columns: Unpack[Row]) -> None: ...


def _report_nothing(phase: str, /, **columns: Unpack[Row]) -> None:
    pass


def recipe_for(
    signature: Signature, candidate: Candidate, target: Target, threads: int, report: Report = _report_nothing
) -> Recipe:
    """Chooses the implementation, runs its builder, and returns the recipe. It compiles nothing."""
    backend = backend_named(candidate.backend)
    own, non_default, knobs = split_config(candidate.config, backend, signature, target)
    non_default |= (triton_configs := triton_knobs(candidate.config))
    if triton_configs and backend.name != "eager":
        raise Unsupported(f"only eager runs a Triton kernel in a chosen config, not {backend.name}")

    def announce(entry: Implementation) -> None:
        if isinstance(entry, ServingImplementation):
            if backend.name != "eager":
                raise Unsupported(f"only eager runs {entry.adapter.title}'s kernels, not {backend.name}")
            report(f"importing {entry.adapter.title}", implementation=entry.name)
        try:
            whole = entry.config_for(signature, target, own)
        except Unsupported:  # Nothing will run, and `select` gives the reason.
            whole = entry.default_config | own
        report("building", implementation=entry.name, config=config_text(whole | non_default))

    implementation, function = select(signature, target, candidate.implementation or None, own, announce)
    if backend.compiles and getattr(function, "is_native", False):
        raise Unsupported(
            f"{implementation.name} is native code, which {backend.name} cannot trace; use eager"
        )
    own = implementation.config_for(signature, target, own)
    pipeline = pipeline_for(backend, target, threads)
    if isinstance(implementation, ServingImplementation) and target.kind != "cpu":
        from farm.kernels.serving._pipeline import ServingPipeline

        pipeline = ServingPipeline(implementation.adapter, target, threads, config_text(own))
    elif triton_configs and target.kind != "cpu":
        from farm.kernels.triton.pipeline import Precompiled

        pipeline = Precompiled(target, threads, implementation.name + config_text(own))
    config = own | non_default
    return Recipe(
        backend,
        pipeline,
        implementation,
        config,
        Program(signature, _apply_triton_configs(function, config), knobs),
    )


def function_for(recipe: Recipe, case: Signature) -> Callable[..., Any]:
    """Returns an eager recipe's function for another case. The recipe's plugin need not be loaded any more."""
    own = {name: value for name, value in recipe.config.items() if "." not in name}
    return _apply_triton_configs(
        recipe.implementation.build(case, recipe.pipeline.target, own), recipe.config
    )


def _apply_triton_configs(function: Callable[..., Any], config: Mapping[str, Any]) -> Callable[..., Any]:
    if not (knobs := triton_knobs(config)):
        return function
    from farm.kernels.triton.steering import force_configs

    return force_configs(function, knobs)


def build(
    recipe: Recipe, cache: Cache, scratch: Path | None = None, report: Report = _report_nothing
) -> Kernel:
    """Loads the kernel, and compiles it first unless the cache has it."""
    if not recipe.pipeline.has_artifacts:
        return recipe.pipeline.load(recipe.program, Path())

    def fill(folder: Path) -> None:
        _unpack_or_compile(recipe, cache, folder, report, must_keep=False)
        report(f"loading what {recipe.backend.name} compiled")

    return _load(recipe, fill, scratch)


def cached_kernel(recipe: Recipe, cache: Cache, scratch: Path | None = None) -> Kernel:
    """Loads the kernel from the cache, and raises `Miss` if it is not there. It never compiles."""
    if not recipe.pipeline.has_artifacts:
        return recipe.pipeline.load(recipe.program, Path())
    if recipe.pipeline.is_optional and not cache.get(entry_name(recipe.key_fields())):
        return Kernel(recipe.program.function)
    found = find(cache, key_fields := recipe.key_fields())
    cache.mark_used(entry_name(key_fields))
    return _load(recipe, found.extract, scratch)


def fill_cache(
    recipe: Recipe, cache: Cache, scratch: Path | None = None, report: Report = _report_nothing
) -> None:
    """Compiles the kernel unless the cache has it. Raises `FarmError` if the cache cannot take it."""
    with tempfile.TemporaryDirectory(prefix="artifact-", dir=scratch) as folder:
        _unpack_or_compile(recipe, cache, Path(folder), report, must_keep=True)
        report("finishing", binary=recipe.pipeline.digest(Path(folder)))


def _load(recipe: Recipe, fill: Callable[[Path], None], scratch: Path | None) -> Kernel:
    """Loads the artifact that `fill` writes, from a folder that lasts as long as the kernel."""
    folder = Path(tempfile.mkdtemp(prefix="farm-artifact-", dir=scratch))
    try:
        fill(folder)
        kernel = recipe.pipeline.load(recipe.program, folder)
        kernel.digest = recipe.pipeline.digest(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(kernel, shutil.rmtree, folder, ignore_errors=True)
    return kernel


def _unpack_or_compile(
    recipe: Recipe, cache: Cache, folder: Path, report: Report, *, must_keep: bool
) -> None:
    """Fills an empty folder with the artifact."""
    report("looking in the cache")
    key_fields = recipe.key_fields()
    name = entry_name(key_fields)
    if entry := cache.get(name):
        report("unpacking a cached kernel", cache="hit")
        entry.extract(folder)
        return
    report(f"compiling with {recipe.backend.name}", cache="miss")
    started = time.perf_counter()
    recipe.pipeline.compile(recipe.program, folder)
    command, seconds = recipe.program.signature.command(), time.perf_counter() - started
    try:
        cache.put(name, encode(command, key_fields, folder, seconds))
    except FarmError:
        if must_keep:  # Otherwise, a run can continue with a cache that is read-only or full.
            raise
