"""Reads KernelBench problems.

Each is a file with a module `Model`, and functions that return its arguments and inputs.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from farm.kernels.problem_sets.languages import check_runnable
from registry import ParseError, Target
from registry.problems.case import ProblemCase
from registry.problems.digest import digest, source_digest
from registry.problems.keywords import keyword_flag, truth
from registry.problems.problem import Problem, Values
from registry.source_modules import module_from


class KernelBenchProblem(Problem):
    """A KernelBenchProblem is the problem in one KernelBench file."""

    def __init__(self, name: str, source: str, path: str) -> None:
        super().__init__(name, [keyword_flag("training", False, truth)], "A KernelBench problem")
        self._source, self._path = source, path

    @property
    def _module(self) -> ModuleType:
        return _load_module(self._source, self._path)

    def code(self) -> str:
        try:
            return source_digest(self._source)
        except (SyntaxError, ValueError) as error:
            raise ParseError(f"the file is not Python: {error}") from None

    def reference_for(self, values: Values, device: Any) -> Callable[..., Any]:
        return _model(self._module.Model, self._module, values["training"], str(device))

    def make_inputs(self, keywords: Values, device: Any) -> Any:
        return self._module.get_inputs()

    def solved_by(self, source: str, path: str) -> Callable[[ProblemCase, Target], Callable[..., Any]]:
        """Returns the builder of an implementation that runs the solution in `source`."""

        def build(case: ProblemCase, target: Target) -> Callable[..., Any]:
            check_runnable(source, target)
            answer = _load_module(source, path)
            cls = getattr(answer, "ModelNew", None) or answer.Model
            model = _model.__wrapped__(cls, self._module, case.training, target.torch_device)
            return case.analysis.convention.adapted(model)

        return build


@functools.cache
def _load_module(source: str, path: str) -> ModuleType:
    return module_from(source, f"farm_problem_{digest(source, path)}", path)


@functools.lru_cache(maxsize=1)
def _model(cls: Any, problem: ModuleType, training: bool, device: str) -> Any:
    """Builds the model under a fixed seed. As in KernelBench, that gives a solution the problem's weights.

    Where there is a GPU, a tensor that asks for it must get it: `to` moves only parameters and buffers.
    """
    from registry.problems.modes import drawing, seeded

    with (seeded if device.startswith("cuda") else drawing)(0, device):
        model = cls(*getattr(problem, "get_init_inputs", list)())
    return model.to(device).train(training).requires_grad_(False)
