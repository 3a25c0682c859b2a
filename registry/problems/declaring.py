"""The `@problem` decorator, which turns a PyTorch function into an op."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import registry.implementations as implementations
from registry.errors import RegistryError
from registry.implementation_record import REFERENCE
from registry.problems.case import ProblemCase
from registry.problems.digest import digest
from registry.problems.keywords import DEVICE, flags_of
from registry.problems.problem import Domain, Limits, Problem, Values, limits_from
from registry.target import Target
from registry.torch_internals import qualified_name

_REFERENCE_LEVEL = implementations.PLUGIN_LEVEL + 10


class KernelSource(ABC):
    """A KernelSource stands in the place of a kernel's function, and must be built for each case and config."""

    name: str

    @abstractmethod
    def builder(self, reference: Callable[..., Any], flags: Mapping[str, Any]) -> Callable[..., Any]:
        """Returns the builder of the implementation. `flags` are those that the problem's cases do not hold."""


class FunctionProblem(Problem):
    """A FunctionProblem is a problem defined by a reference function and a function that makes its inputs."""

    def __init__(self, name: str, reference: Callable[..., Any], inputs: Callable[..., Any]) -> None:
        summary = (inspect.getdoc(reference) or "").partition("\n")[0].removesuffix(".")
        super().__init__(name, flags_of(inputs, name), summary or "A problem")
        self.reference, self._inputs, self._code = reference, inputs, ""

    def reference_for(self, values: Values, device: Any) -> Callable[..., Any]:
        return self.reference

    def make_inputs(self, keywords: Values, device: Any) -> Any:
        takes_device = DEVICE in inspect.signature(self._inputs).parameters
        return self._inputs(**keywords, **{DEVICE: device} if takes_device else {})

    def code(self) -> str:
        """Returns the digest of the two functions, which is computed at first use.

        By then their file has defined everything that they call, and they have not yet run.
        """
        self._code = self._code or digest(self.reference, self._inputs)
        return self._code


def problem(
    *,
    inputs: Callable[..., Any],
    name: str | None = None,
    tolerance: Limits | Mapping[Any, Limits] | None = None,
    domain: Domain | None = None,
    values: str = "hard",
) -> Callable[[Callable[..., Any]], Any]:
    """Makes an op of the function below it, which is its reference and the base of its speed-ups.

    The keywords of `inputs` are the command's flags, and it returns the function's arguments. `tolerance` replaces
    the limits on the relative error: a number, `(rms, worst)`, or a dict of those by an output's dtype.
    Hard values stay within `domain`, and `values="plain"` turns them off.
    The function gains `implementation`, a decorator for other ways to compute it.
    """

    def declare(function: Callable[..., Any]) -> Any:
        called = name or getattr(function, "__name__", "")
        if not re.fullmatch(r"\w[\w.-]*", called, re.ASCII):
            raise RegistryError(
                f"{called!r} cannot be a command; give @problem a name= of letters and digits"
            )
        for limits in tolerance.values() if isinstance(tolerance, Mapping) else [tolerance]:
            if limits is not None:
                limits_from(limits, called)
        declared = FunctionProblem(called, function, inputs)
        if values not in ("hard", "plain"):
            raise RegistryError(f'problem {called}: values is "hard" or "plain"')
        declared.tolerance, declared.domain, declared.values = tolerance, domain, values
        implementations.register_op(declared.as_op())
        implementations.implementation(called, name=REFERENCE, level=_REFERENCE_LEVEL)(
            builder_of(function, function)
        )
        # A plain function stays itself, so that other code and compilers can call it as before.
        result: Any = (
            function if inspect.isfunction(function) else lambda *args, **kwargs: function(*args, **kwargs)
        )
        result.implementation = lambda *args, **options: _implementation(declared, *args, **options)
        return result

    return declare


def _implementation(declared: FunctionProblem, function: Any = None, /, **options: Any) -> Any:
    """Registers an implementation of a problem, with the keywords of `registry.implementation`.

    The function receives the knobs of its `space` as keywords.
    """
    if function is None:
        return lambda function: _implementation(declared, function, **options)
    name = function.name if isinstance(function, KernelSource) else getattr(function, "__name__", None)
    if custom := custom_op_name(function):
        name = custom.partition("::")[2]
        implementations.custom_references[custom] = declared
    if not (name := options.pop("name", name)):
        raise RegistryError(f"an implementation of {declared.name} needs a name=")
    implementations.implementation(declared.name, name=name, **options)(
        builder_of(function, declared.reference)
    )
    return function


def custom_op_name(function: Any) -> str | None:
    """Returns the name of a custom op, such as `mylib::scale`, and None for an ATen op or a plain function."""
    name = qualified_name(function)
    return name if name and not name.startswith("aten::") else None


def builder_of(
    function: Callable[..., Any], reference: Callable[..., Any], flags: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Returns the builder of a problem's kernel, which is a function or a `KernelSource`."""
    if isinstance(function, KernelSource):
        return function.builder(reference, flags or {})

    def build(case: ProblemCase, target: Target, /, **knobs: Any) -> Callable[..., Any]:
        return case.analysis.convention.adapted(function, knobs)

    return build
