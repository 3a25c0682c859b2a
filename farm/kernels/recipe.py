"""Defines the recipe of a kernel, from which its name in the cache is computed."""

import functools
import json
from dataclasses import dataclass
from typing import Any

from farm.core.candidate import Candidate
from farm.kernels.backend import Backend, Pipeline, Program
from farm.kernels.dry_run import dry_run
from farm.kernels.fingerprint import fingerprint
from farm.kernels.serving import ServingImplementation
from registry.implementation_record import Implementation
from registry.ops.custom import CustomCase


@dataclass(frozen=True)
class Recipe:
    """A Recipe holds everything that decides which kernel is built."""

    backend: Backend
    pipeline: Pipeline
    implementation: Implementation
    config: dict[str, Any]
    """This is the row's config.

    It has every knob of the implementation, and the backend's knobs that are not at their default.
    """
    program: Program

    @property
    def candidate(self) -> Candidate:
        """Returns the candidate that builds this recipe."""
        return Candidate.of(self.backend.name, self.implementation.name, self.config)

    @property
    def is_built_in(self) -> bool:
        """Says whether the op and the implementation are both farm's own, so that no code of the user's runs."""
        return self.implementation.is_built_in and not isinstance(self.program.signature, CustomCase)

    @functools.cached_property
    def _code(self) -> str:
        """Returns a digest of the code, and of the values that the user's function gives to the compiler."""
        program, roots = self.program, []
        if isinstance(self.implementation, ServingImplementation):  # Its package is too large to walk.
            adapter = self.implementation.adapter
            return fingerprint(adapter.version(), type(adapter), type(program.signature))
        if not self.is_built_in and not self.pipeline.is_optional:
            roots.append(
                dry_run(program, self.pipeline.target.torch_device if self.backend.needs_device else "cpu")
            )
        return fingerprint(self.implementation.builder, program.function, type(program.signature), *roots)

    @property
    def is_plain_pytorch(self) -> bool:
        """Says whether the kernel is one of farm's own implementations, and is not compiled."""
        return self.is_built_in and self.backend.name == "eager"

    def key_fields(self) -> dict[str, Any]:
        """Returns the fields of the kernel's cache key."""
        pipeline, program = self.pipeline, self.program
        fields = {
            "key": program.signature.key,
            "backend": self.backend.name,
            "implementation": self.implementation.name,
            "config": self.config,
            "knobs": dict(program.knobs),
            "code": self._code,
            "backend_code": fingerprint(self.backend.pipeline, type(pipeline)),
            "target": str(pipeline.target),
            "threads": pipeline.threads if pipeline.target.kind == "cpu" else None,
            "compiler": pipeline.identity(),
        }
        return json.loads(json.dumps(fields))  # Tuples become lists, as they are in a stored entry.
