"""From a job to a kernel: choose the implementation, compile it or find it in the cache, load it."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.cache.entry import encode, entry_name
from farm.cache.ingredients import ingredients_of
from farm.errors import FarmError
from farm.jobs import Job, config_text
from farm.knobs import split_config
from farm.worker.backends import backend_named, pipeline_for
from farm.worker.context import Context
from farm.worker.kernel import Kernel
from farm.worker.pipeline import Backend, Pipeline, Program
from registry import Signature, Target
from registry.implementations import Implementation, select


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a kernel."""

    backend: Backend
    pipeline: Pipeline
    implementation: Implementation
    config: dict[str, Any]
    """As the row has it: every knob of the implementation, and those of the backend that are off their default."""
    program: Program


def recipe_for(job: Job, signature: Signature, context: Context, target: Target | None = None) -> Recipe:
    """Runs the implementation's builder, for the slot's own device unless another target is given."""
    return recipe_on(job, signature, target or context.device.target, context.settings.threads, context.enter)


def recipe_on(
    job: Job, signature: Signature, target: Target, threads: int, enter: Callable[..., None] | None = None
) -> Recipe:
    """The same, outside a slot."""
    backend = backend_named(job.backend)
    own, moved, knobs = split_config(job.config or {}, backend, signature, target)

    def announce(entry: Implementation) -> None:
        if enter:
            enter(
                "building", implementation=entry.name, config=config_text(entry.default_config | own | moved)
            )

    implementation, function = select(signature, target, job.implementation, own, announce)
    pipeline = pipeline_for(backend, target, threads)
    config = implementation.default_config | own | moved
    return Recipe(backend, pipeline, implementation, config, Program(signature, function, knobs))


def build(recipe: Recipe, context: Context) -> Kernel:
    """Loads the kernel, compiling it unless the cache has it. The job's time limit then starts anew."""
    if not recipe.pipeline.has_artifacts:
        return recipe.pipeline.load(recipe.program, Path())

    def fill(folder: Path) -> None:
        _obtain(recipe, context, folder, must_keep=False)
        context.enter(f"loading what {recipe.backend.name} compiled")

    kernel = load(recipe, fill, context.scratch)
    context.enter("preparing the inputs", seconds=context.settings.timeout, binary=kernel.digest)
    return kernel


def load(recipe: Recipe, fill: Callable[[Path], None], scratch: Path | None = None) -> Kernel:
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


def fill_cache(recipe: Recipe, context: Context) -> None:
    """Compiles the kernel unless the cache has it. Raises `FarmError` if the cache cannot take it."""
    with tempfile.TemporaryDirectory(prefix="artifact-", dir=context.scratch) as folder:
        _obtain(recipe, context, Path(folder), must_keep=True)
        context.enter("finishing", binary=recipe.pipeline.digest(Path(folder)))


def _obtain(recipe: Recipe, context: Context, folder: Path, *, must_keep: bool) -> None:
    """Fills an empty folder with the artifact, within --build-timeout."""
    limit, cache = context.settings.build_timeout, context.cache
    context.enter("looking in the cache", seconds=limit)
    ingredients = ingredients_of(recipe)
    name = entry_name(ingredients)
    if cache and (entry := cache.get(name)):
        context.enter("unpacking a cached kernel", cache="hit")
        entry.extract(folder)
        return
    context.enter(f"compiling with {recipe.backend.name}", seconds=limit, cache="miss")
    started = time.perf_counter()
    recipe.pipeline.compile(recipe.program, folder)
    if cache:
        command, seconds = recipe.program.signature.command(), time.perf_counter() - started
        try:
            cache.put(name, encode(command, ingredients, folder, seconds))
        except FarmError:
            if must_keep:  # a run can go on with a cache that is read-only or full
                raise
