"""Reads KernelBench problems.

Each is a file with a module `Model`, and functions that return its arguments and inputs.
"""

import ast
import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import PurePath
from types import ModuleType
from typing import Any

from farm.core.errors import FarmError
from farm.kernels.problem_sets.replies import program_in
from farm.kernels.problem_sets.requirements import check_triton_can_run, device_for, loading_solution
from registry import ParseError, Target
from registry.problems.case import ProblemCase
from registry.problems.digest import digest, program_digest
from registry.problems.keywords import keyword_flag, truth
from registry.problems.problem import Problem, Values
from registry.source_modules import module_from

_DEPENDS_ON_MODE = re.compile(r"BatchNorm|batch_norm|running_|\.training")
_CHANGES_PATH = re.compile(r"\bsys\.path\b")
_DROPS = re.compile(r"[dD]ropout|Transformer(En|De)coder|nn\.Transformer")


class KernelBenchProblem(Problem):
    """A KernelBenchProblem is the problem in one KernelBench file."""

    def __init__(self, name: str, source: str, path: str) -> None:
        super().__init__(name, [keyword_flag("training", True, truth)], "A KernelBench problem")
        self._source, self._path = source, path

    @property
    def folder(self) -> str:
        """The name of the folder that holds the problem's file, such as `level1`."""
        return PurePath(self._path).parent.name

    @property
    def _module(self) -> ModuleType:
        return _load_module(self._source, self._path)

    def code(self) -> str:
        try:
            if self._mentions(_CHANGES_PATH):
                with contextlib.suppress(Exception):  # The fault is reported when the case is analysed.
                    _load_module(self._source, self._path)
            code = program_digest(self._source)
        except (SyntaxError, ValueError) as error:
            raise ParseError(f"the file is not Python: {error}") from None
        # Older results without a flag are of evaluation mode. They keep their key only where that is the same work.
        return digest(code, "training") if self._mentions(_DEPENDS_ON_MODE) else code

    def _mentions(self, pattern: re.Pattern[str]) -> bool:
        """Says whether a name in the problem's code matches. Comments and docstrings do not count."""
        return bool(pattern.search(_names_in(self._source)))

    def reference_for(self, values: Values, device: Any) -> Callable[..., Any]:
        return _reference(self._module, values["training"], self._mentions(_DROPS), str(device))[0]

    def make_inputs(self, keywords: Values, device: Any) -> Any:
        return self._module.get_inputs()

    def solved_by(self, source: str, path: str) -> Callable[[ProblemCase, Target], Callable[..., Any]]:
        """Returns the builder of an implementation that runs the solution in `source`."""

        def build(case: ProblemCase, target: Target) -> Callable[..., Any]:
            from farm.kernels.problem_sets.model_state import build_with_weights

            device = device_for(target)
            answer = _load_answer(source, path, device)
            check_triton_can_run([answer], target)
            if not (cls := getattr(answer, "ModelNew", None) or getattr(answer, "Model", None)):
                raise FarmError(
                    f"the file {'' if source.strip() else 'is empty, so it '}defines no class ModelNew"
                )
            reference, varied = _reference(self._module, case.training, self._mentions(_DROPS), device)
            with loading_solution():
                model = build_with_weights(functools.partial(_construct, cls, self._module, device), varied)
            model = _settle(model, device).train(reference.training)
            return case.analysis.convention.adapted(model)

        return build


@functools.cache
def _load_module(source: str, path: str) -> ModuleType:
    return module_from(source, f"farm_problem_{digest(source, path)}", path)


@functools.cache
def _load_answer(source: str, path: str, device: str) -> ModuleType:
    """An answer keeps what it has built at import, so each device gets a module of its own."""
    with loading_solution():
        return module_from(program_in(source), f"farm_problem_{digest(source, path)}", path)


@functools.cache
def _names_in(source: str) -> str:
    nodes = ast.walk(ast.parse(source))
    return " ".join(ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute))


@functools.lru_cache(maxsize=1)
def _reference(problem: ModuleType, training: bool, drops: bool, device: str) -> tuple[Any, list[Any]]:
    """Returns the problem's model, and those of its weights that were given other values.

    A random answer cannot be judged. In a model without statistics, training mode only turns dropout on, and
    evaluation mode is the surest way to turn it off, however a solution has written it.
    """
    from farm.kernels.problem_sets.model_state import build_varied

    model, varied = build_varied(functools.partial(_construct, problem.Model, problem, device))
    model = _settle(model, device)
    has_statistics = any(buffer.is_floating_point() for buffer in model.buffers())
    return model.train(training and (has_statistics or not drops)), varied


def _construct(cls: Any, problem: ModuleType, device: str) -> Any:
    """Builds the model under a fixed seed. As in KernelBench, that gives a solution the problem's weights.

    Where there is a GPU, a tensor that asks for it must get it: `to` moves only parameters and buffers.
    """
    from registry.problems.modes import drawing, seeded

    with (seeded if device.startswith("cuda") else drawing)(0, device):
        return cls(*getattr(problem, "get_init_inputs", list)())


def _settle(model: Any, device: str) -> Any:
    """Returns the model on the device, in a state in which every call gives the same answer."""
    from farm.kernels.problem_sets.model_state import freeze_statistics, turn_off_dropout

    turn_off_dropout(model)
    freeze_statistics(model)
    return model.to(device).requires_grad_(False)
