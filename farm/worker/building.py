"""From a job to a kernel: choose the implementation, compile it, load it."""

import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    target = target or context.device.target
    backend = backend_named(job.backend)
    own, moved, knobs = split_config(job.config or {}, backend, signature, target)

    def announce(entry: Implementation) -> None:
        config = entry.default_config | own | moved
        context.enter("building", implementation=entry.name, config=config_text(config))

    implementation, function = select(signature, target, job.implementation, own, announce)
    pipeline = pipeline_for(backend, target, context.settings.threads)
    config = implementation.default_config | own | moved
    return Recipe(backend, pipeline, implementation, config, Program(signature, function, knobs))


def compile_artifact(recipe: Recipe, context: Context) -> Path:
    """A new folder with the artifact, which the caller removes. It is made within --build-timeout."""
    context.enter(f"compiling with {recipe.backend.name}", seconds=context.settings.build_timeout)
    folder = Path(tempfile.mkdtemp(prefix="artifact-", dir=context.scratch))
    try:
        recipe.pipeline.compile(recipe.program, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def build(recipe: Recipe, context: Context) -> Kernel:
    """Compiles and loads. The job's time limit then starts anew at --timeout."""
    if not recipe.pipeline.has_artifacts:
        return recipe.pipeline.load(recipe.program, Path())
    folder = compile_artifact(recipe, context)
    try:
        context.enter(f"loading what {recipe.backend.name} compiled")
        kernel = recipe.pipeline.load(recipe.program, folder)
        kernel.digest = recipe.pipeline.digest(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(kernel, shutil.rmtree, folder, ignore_errors=True)
    context.enter("preparing the inputs", seconds=context.settings.timeout)
    return kernel
