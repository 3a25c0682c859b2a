"""What a plugin needs to add a backend. docs/backends.md has an example."""

from farm.kernels.backend import Backend, CompileError, Pipeline, Program
from farm.kernels.backends import register_backend
from farm.kernels.kernel import Kernel

__all__ = ["Backend", "CompileError", "Kernel", "Pipeline", "Program", "register_backend"]
