"""Registers a set's problems and solutions, and lists its cases."""

import json
import random
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.inputs.workload import Listed
from farm.kernels.problem_sets import page_tables
from farm.kernels.problem_sets.answer_names import targets_of
from farm.kernels.problem_sets.data_folders import DataFolders
from farm.kernels.problem_sets.files import FAULT, SetFiles, command_name, files_under
from farm.kernels.problem_sets.kernelbench import KernelBenchProblem
from farm.kernels.problem_sets.trace import CUSTOM, TraceProblem
from registry import Guess, ParseError, implementation, register_op
from registry.catalog import commands
from registry.implementation_record import REFERENCE
from registry.implementations import implementations
from registry.problems.problem import Problem

_MALFORMED = (KeyError, TypeError, AttributeError)
_RANDOM = {"type": "random"}
_sources: WeakKeyDictionary[Callable[..., Any], dict[str, str]] = WeakKeyDictionary()


def register(files: SetFiles) -> None:
    """Registers the set's problems as ops, or its solutions as implementations."""
    (_add_solutions if files.are_solutions else _add_problems)(files)


def _problem_named(name: str) -> Any:
    """Returns the problem behind an op, or None. The op's hooks are bound methods of the problem."""
    op = commands().get(command_name(name))
    return getattr(op.draw, "__self__", None) if op else None


def _add_problems(files: SetFiles) -> None:
    found: dict[str, Problem] = {
        name: KernelBenchProblem(command_name(PurePosixPath(name).stem), text, f"{files.root}/{name}")
        for name, text in files.python().items()
    }
    for name, record in files.records().items():
        try:
            found[name] = TraceProblem(
                command_name(record["name"]), record, f"{files.root}/{name}", DataFolders.of(files)
            )
        except _MALFORMED as error:
            raise FarmError(f"{files.display_path(name)} is no definition: {_fault(error)}") from None
    for name, problem in found.items():
        if type(earlier := _problem_named(problem.name)) is type(problem):
            if earlier.code() != problem.code():
                raise FarmError(
                    f"{files.display_path(name)} differs from another problem named {problem.name}; run them apart"
                )
            continue
        register_op(problem.as_op())
        implementation(problem.name, name=REFERENCE, level=10)(problem.builder())


def _add_solutions(files: SetFiles) -> None:
    answers: list[tuple[Any, ...]] = []
    problems = [
        problem for name in commands() if isinstance(problem := _problem_named(name), KernelBenchProblem)
    ]
    texts = files.python()
    targets = targets_of([Path(files.root, name) for name in texts], problems)
    for (name, text), (problem_name, solution_name) in zip(texts.items(), targets, strict=True):
        answers.append((name, problem_name, KernelBenchProblem, solution_name, text))
    for name, record in files.records().items():
        answers.append((name, record.get("definition"), TraceProblem, record.get("name"), record))
    absent = []
    for name, problem_name, kind, solution_name, content in answers:
        if not isinstance(problem := _problem_named(str(problem_name)), kind):
            absent.append(name)
            continue
        builder = _builder_of(problem, content, f"{files.root}/{name}")
        solution_name = Path(name).stem if solution_name is None else str(solution_name)
        is_reserved = solution_name in (REFERENCE, "all", "")
        solution_name = command_name(solution_name) + ("_solution" if is_reserved else "")
        implementation(problem.name, name=solution_name)(builder)
    if len(absent) == len(answers):
        raise FarmError(
            f"--solutions {files.origin} answers none of --problems; an answer has its problem's name, "
            "or KernelBench's, such as level_1_problem_19_sample_0_kernel.py for level1/19_ReLU.py"
        )
    if absent:
        log.warning(
            "%s, such as %s, answer none of --problems",
            counted(len(absent), "solution"),
            files.display_path(absent[0]),
        )


def _builder_of(problem: Any, content: Any, path: str) -> Callable[..., Any]:
    """Returns a solution's builder. That of a malformed solution raises, so that it costs one row and not the run."""
    fault = None if isinstance(content, str) else content.get(FAULT)
    try:
        if not fault:
            builder: Callable[..., Any] = problem.solved_by(content, path)
            _sources[builder] = (
                {path: content}
                if isinstance(content, str)
                else {f"{path}/{PurePosixPath(own['path'])}": own["content"] for own in content["sources"]}
            )
            return builder
    except _MALFORMED as error:
        fault = _fault(error)

    def refuse(*_: Any) -> NoReturn:
        raise FarmError(f"{Path(path).name} is no solution: {fault}")

    return refuse


def solution_sources(op: str, name: str) -> dict[str, str]:
    """Returns the text of a registered solution's files, by the paths that their frames have."""
    builders = (entry.builder for entry in implementations(op) if entry.name == name)
    return next((_sources[builder] for builder in builders if builder in _sources), {})


def listed_in(files: SetFiles) -> Iterator[Listed]:
    """Yields the cases of a set that is already registered."""
    from farm.inputs.files import open_text  # It needs packages that a pair's side may lack.

    for name in files.python():
        yield Listed(files.display_path(name), 1, (command_name(PurePosixPath(name).stem),), is_default=True)
    names = {name: command_name(record["name"]) for name, record in files.records().items()}
    beside = {Path(files.root, name).parent: problem for name, problem in names.items()}
    without_workload, is_folder = set(names.values()), Path(files.origin).expanduser().is_dir()
    for file in files_under(Path(files.root), ".jsonl") if names else ():
        shown = str(
            Path(files.origin if is_folder else Path(files.origin).parent, file.relative_to(files.root))
        )
        with open_text(str(file)) as stream:
            for line, text in enumerate(stream, 1):
                if text.strip() and (found := _workload(shown, line, text, beside.get(file.parent))):
                    without_workload -= set(found.words[:1])
                    yield found
    if without_workload:
        log.warning(
            "%s, such as %s, have no workload; name one with its axes as flags in a list",
            *(counted(len(without_workload), "definition"), min(without_workload)),
        )


def _workload(file: str, line: int, text: str, beside: str | None) -> Listed | None:
    try:
        record = json.loads(text)
        if record.get("solution") or record.get(
            "evaluation"
        ):  # This is a result, which repeats its workload.
            return None
        name, workload = record.get("definition") or beside, record.get("workload", record)
        if not isinstance(problem := _problem_named(str(name)), TraceProblem):
            return Listed(file, line, fault=f"there is no definition named {name}")
        values = dict(workload["axes"])
        values = {
            name: size for name, size in values.items() if name in {flag.name for flag in problem.flags}
        }
        warnings: list[str] = []
        # An input that the workload does not mention is random.
        sources = dict.fromkeys(problem.definition["inputs"], _RANDOM) | workload["inputs"]
        for input_name, source in sources.items():
            if (value := _flag_value(problem, input_name, source, values, warnings)) is not None:
                values[input_name] = value
    except ParseError as error:
        return Listed(file, line, fault=str(error))
    except (ValueError, RecursionError, *_MALFORMED) as error:
        return Listed(file, line, fault=f"this is no workload: {_fault(error)}")
    return Listed(
        file, line, (problem.name, *(f"--{name}={value}" for name, value in values.items())), tuple(warnings)
    )


def _flag_value(
    problem: TraceProblem, name: str, source: Mapping[str, Any], axes: Any, warnings: list[str]
) -> Any:
    kind = source["type"]
    if kind not in ("random", "scalar", "safetensors", CUSTOM):
        raise ParseError(f"the type of {name} is {kind!r}, and not random, scalar, safetensors or {CUSTOM}")
    form = problem.definition["inputs"].get(name)
    if kind == "random" and form and form["shape"] is None and name not in axes:
        value = _drawn_scalar(f"{problem.name} {name}", form["dtype"])
        warnings.append(Guess(f"the scalar {name} is random in the workload; it is taken to be {value}"))
        return value
    if kind != "safetensors":
        return source["value"] if kind == "scalar" else {"random": None, CUSTOM: CUSTOM}[kind]
    if not problem.data.find(source["path"]) and page_tables.can_generate(
        name, problem.specs("inputs", axes)
    ):
        warnings.append(
            Guess(
                f"the data files of {name} in {PurePosixPath(source['path']).parent} are missing, so it is generated"
                + problem.data.advice(source["path"])
            )
        )
        return None
    return f"{source['path']}:{source['tensor_key']}"


def _drawn_scalar(seed: str, dtype: str) -> bool | int | float:
    """Returns the same value in every run, since it is part of the case's key.

    A number is never 0 or 1, so a solution that ignores it is wrong. A float is valid as a scale or a probability.
    """
    share = random.Random(seed).random()
    if dtype == "bool":
        return share < 0.5
    return 2 + int(7 * share) if "int" in dtype else (16 + int(32 * share)) / 64


def _fault(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
