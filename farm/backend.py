"""What a plugin needs to add a backend. docs/backends.md has an example."""

from farm.worker.backends import register_backend
from farm.worker.kernel import Kernel
from farm.worker.pipeline import Backend, CompileError, Pipeline, Program

__all__ = ["Backend", "CompileError", "Kernel", "Pipeline", "Program", "register_backend"]
