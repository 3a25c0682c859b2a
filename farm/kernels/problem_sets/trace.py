"""Reads FlashInfer Trace and SOL-ExecBench, which use the same format for definitions and solutions."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from farm.kernels.neighbours import Neighbours
from farm.kernels.problem_sets import page_tables
from farm.kernels.problem_sets.languages import check_runnable
from registry import ParseError, Target, TensorSpec, Unsupported
from registry.dtypes import DTYPES
from registry.flags import integer, natural, real
from registry.problems.case import ProblemCase
from registry.problems.digest import digest, program_digest
from registry.problems.keywords import REQUIRED, keyword_flag, truth
from registry.problems.problem import Problem, Values
from registry.source_modules import module_from

CUSTOM = "custom"
"""If an input's flag has this value, the definition's own function makes the input.

Any other value is FILE:KEY of a safetensors file.
"""

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda a, b: a ** min(b, 64),
}


class TraceProblem(Problem):
    """A TraceProblem is the problem in one definition.

    Its flags are the variable axes, the scalar inputs, and the source of each tensor that is not random.
    """

    batch_flags = ()  # The batch cannot be changed alone, because other axes depend on it.

    def __init__(self, name: str, definition: Mapping[str, Any], path: str, root: str) -> None:
        self.definition, self._path, self._root = definition, path, root
        axes = [axis_name for axis_name, axis in definition["axes"].items() if axis["type"] == "var"]
        flags = [keyword_flag(axis_name, REQUIRED, natural) for axis_name in axes]
        for input_name, form in definition["inputs"].items():
            scalar = truth if form["dtype"] == "bool" else integer if "int" in form["dtype"] else real
            if input_name not in axes:
                flags.append(
                    keyword_flag(input_name, *((REQUIRED, scalar) if form["shape"] is None else ("", str)))
                )
        super().__init__(
            name, flags, str(definition.get("description") or "A definition").partition("\n")[0][:200]
        )

    @functools.cached_property
    def _module(self) -> ModuleType:
        source = self.definition["reference"]
        return module_from(source, f"farm_problem_{digest(source)}", f"{self._path}:reference")

    def code(self) -> str:
        forms = [
            [
                (name, {key: value for key, value in sorted(form.items()) if key != "description"})
                for name, form in part.items()
            ]
            for part in map(self.definition.get, ("axes", "inputs", "outputs"))
            if part
        ]
        try:
            return digest(forms, program_digest(self.definition["reference"]))
        except (SyntaxError, ValueError) as error:
            raise ParseError(f"the reference is not Python: {error}") from None

    def reference_for(self, values: Values, device: Any) -> Callable[..., Any]:
        return self._module.run

    def declared_outputs(self, values: Values) -> Sequence[TensorSpec]:
        return list(self.specs("outputs", values).values())

    def specs(self, part: str, values: Values) -> dict[str, TensorSpec]:
        """Returns the specs of the tensors in `part`, which is "inputs" or "outputs"."""
        sizes, forms = self._sizes(values), self.definition[part]
        for name, form in forms.items():
            if form["dtype"] not in DTYPES or "float4" in form["dtype"]:
                raise ParseError(f"{name} is of {form['dtype']}, which is not supported")
            if unknown := [
                axis for axis in form["shape"] or () if axis not in sizes and not str(axis).isdigit()
            ]:
                raise ParseError(f"{name} has the axis {unknown[0]}, which the definition lacks")
        return {
            name: TensorSpec(
                name,
                tuple(int(sizes.get(axis, axis)) for axis in form["shape"]),
                form["dtype"],
                any_layout=True,
            )
            for name, form in forms.items()
            if form["shape"] is not None
        }

    def _sizes(self, values: Values) -> dict[str, int]:
        axes = self.definition["axes"]
        sizes = {
            name: axis.get("value", values.get(name)) for name, axis in axes.items() if axis["type"] != "expr"
        }
        for name, axis in axes.items():
            if axis["type"] == "expr":
                try:
                    sizes[name] = int(_evaluate(ast.parse(axis["expression"], mode="eval").body, sizes))
                except (SyntaxError, LookupError, ArithmeticError, AttributeError, TypeError, RecursionError):
                    raise ParseError(f"the axis {name} is not arithmetic on earlier axes") from None
        return sizes

    def make_inputs(self, keywords: Values, device: Any) -> Any:
        import torch

        specs, custom = self.specs("inputs", keywords), {}
        if CUSTOM in keywords.values():
            scalars = {name: keywords[name] for name in self.definition["inputs"] if name not in specs}
            make = getattr(self._module, self.definition["custom_inputs_entrypoint"])
            custom = make(self._sizes(keywords) | scalars, torch.device(device))

        def tensor(spec: TensorSpec, source: str) -> Any:
            if source == CUSTOM:
                return custom[spec.name]
            if str(device) == "meta":
                return torch.empty(spec.shape)
            if source:
                return self._load_tensor(source).to(device)
            if "float" in spec.dtype:
                return torch.randn(spec.shape)
            if page_tables.can_generate(spec.name, specs):
                return page_tables.generate(spec.name, specs)
            if spec.dtype in ("bool", "int8"):
                return (
                    torch.randint(2, spec.shape)
                    if spec.dtype == "bool"
                    else torch.randint(-128, 128, spec.shape)
                )
            raise Unsupported(f"farm cannot make valid values for {spec.name}; give --{spec.name} FILE:KEY")

        return [
            tensor(specs[name], keywords[name]).to(getattr(torch, form["dtype"]))
            if name in specs
            else keywords[name]
            for name, form in self.definition["inputs"].items()
        ]

    def data_file(self, name: str) -> Path | None:
        """Returns the path of a data file, or None if it is missing.

        A set may name its files from its root, from a folder above that, or from the working directory.
        """
        folders = (Path(self._root), *Path(self._root).parents[:2], Path())
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def _load_tensor(self, source: str) -> Any:
        name, _, key = source.rpartition(":")
        if not (file := self.data_file(name)):
            raise Unsupported(f"the data file {name or source} is missing")
        try:
            from safetensors import safe_open
        except ImportError:
            raise Unsupported(f"reading {name} needs the package safetensors") from None
        with safe_open(file, "pt") as tensors:
            return tensors.get_tensor(key)

    def solved_by(
        self, solution: Mapping[str, Any], path: str
    ) -> Callable[[ProblemCase, Target], Callable[..., Any]]:
        """Returns the builder of an implementation that runs the solution."""
        spec, sources = (
            solution["spec"],
            {source["path"]: source["content"] for source in solution["sources"]},
        )
        languages = tuple(spec.get("languages") or [spec["language"]])
        file, _, entry = spec["entry_point"].partition("::")

        def build(case: ProblemCase, target: Target) -> Callable[..., Any]:
            check_runnable(sources.values(), target, languages)
            neighbours = Neighbours()
            neighbours.add(
                Path(path),
                {name: text for name, text in sources.items() if name != file and name.endswith(".py")},
            )
            with neighbours.installed():
                module = module_from(sources[file], f"farm_solution_{digest(sources)}", f"{path}/{file}")
            function = getattr(module, entry)
            takes_more = len(inspect.signature(function).parameters) > len(self.definition["inputs"])
            convention = case.analysis.convention
            if spec.get("destination_passing_style", takes_more):
                function = _with_output_buffers(
                    function, self.declared_outputs(case.values), target.torch_device
                )
                convention = replace(convention, structure=None)
            return convention.adapted(function)

        return build


def _with_output_buffers(
    function: Callable[..., Any], specs: Sequence[TensorSpec], device: str
) -> Callable[..., Any]:
    """Wraps a function that takes its outputs as arguments.

    The outputs are allocated once, as a real caller would do.
    """
    import torch

    outputs = tuple(
        torch.empty(spec.shape, dtype=getattr(torch, spec.dtype), device=device) for spec in specs
    )

    def call(*inputs: Any) -> Any:
        function(*inputs, *outputs)
        return outputs

    return call


def _evaluate(node: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(node, ast.BinOp):
        value = _OPERATORS[type(node.op)](_evaluate(node.left, sizes), _evaluate(node.right, sizes))
        if abs(value) > 2**63:
            raise OverflowError
        return value
    return sizes[node.id] if isinstance(node, ast.Name) else node.value + 0
