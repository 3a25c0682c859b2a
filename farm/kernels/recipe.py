"""Everything that decides a kernel, and so its name in the cache."""

import json
from dataclasses import dataclass
from typing import Any

from farm.core.candidate import Candidate
from farm.kernels.backend import Backend, Pipeline, Program
from farm.kernels.fingerprint import fingerprint
from registry.implementations import Implementation


@dataclass(frozen=True)
class Recipe:
    backend: Backend
    pipeline: Pipeline
    implementation: Implementation
    config: dict[str, Any]
    """As the row has it: every knob of the implementation, and those of the backend that are off their default."""
    program: Program

    @property
    def candidate(self) -> Candidate:
        return Candidate.of(self.backend.name, self.implementation.name, self.config)

    def key_fields(self) -> dict[str, Any]:
        pipeline, program = self.pipeline, self.program
        fields = {
            "key": program.signature.key,
            "backend": self.backend.name,
            "implementation": self.implementation.name,
            "config": self.config,
            "knobs": dict(program.knobs),
            "code": fingerprint(self.implementation.builder, program.function, type(program.signature)),
            "backend_code": fingerprint(self.backend.pipeline, type(pipeline)),
            "target": str(pipeline.target),
            "threads": pipeline.threads if pipeline.target.kind == "cpu" else None,
            "compiler": pipeline.identity(),
        }
        return json.loads(json.dumps(fields))  # as an entry gives them back, without tuples
