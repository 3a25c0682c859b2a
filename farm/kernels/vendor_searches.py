"""Runs a vendor library's search, and records its solution, so that later processes run the same kernel."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from farm.kernels.devices.gpu.vendor_files import MIOPEN_DATABASES
from farm.kernels.recipe import Recipe
from farm.store.vendors import miopen, solution_text, tunableop
from registry import Unsupported
from registry.vendor_search import CUDNN, MIOPEN, TUNABLEOP, VendorSearch

Search = Callable[[], str | None]
"""A Search is called after the kernel's first call, and returns the value of the column `solution`."""


def prepare_search(recipe: Recipe, solution: str | None) -> tuple[Recipe, Search]:
    """Returns a recipe that replays the solution, or that searches if there is none, and its `Search`."""
    search = recipe.program.function
    if not isinstance(search, VendorSearch):
        return recipe, lambda: None
    if solution and search.library == TUNABLEOP:
        _load(solution)
    function = search.replaying if solution else search.searching
    recipe = replace(recipe, program=replace(recipe.program, function=function))
    if solution or search.library == CUDNN:  # cuDNN has no way to name or store a plan.
        return recipe, lambda: solution
    return recipe, _written_by_miopen if search.library == MIOPEN else _found_by_tunableop(search)


def prepare_replay(recipe: Recipe, solution: str | None) -> Recipe:
    """Returns a recipe that replays the solution in the user's own process.

    That is impossible for MIOpen, which reads only the folder that the program was started with.
    """
    search = recipe.program.function
    if isinstance(search, VendorSearch) and search.library == MIOPEN:
        raise Unsupported("MIOpen runs it by itself, given the folder from farm export --format miopen")
    return prepare_search(recipe, solution)[0]


def _written_by_miopen() -> str | None:
    if not (databases := miopen.databases_in(Path(os.environ[MIOPEN_DATABASES]))):
        raise Unsupported("MIOpen wrote no database, so PyTorch does not give it this case")
    return solution_text(databases)


def _found_by_tunableop(search: VendorSearch) -> Search:
    before = _current_results().lines

    def read_solution() -> str | None:
        results = _current_results()
        # Cases that differ in alpha, say, are one problem to TunableOp, which searches it only once.
        lines = {
            key: line for key, line in results.lines.items() if key not in before or key == search.problem
        }
        if all(line[0] == tunableop.DEFAULT for line in lines.values()):
            raise Unsupported("TunableOp chose the default" if lines else "TunableOp does not take this call")
        return solution_text({tunableop.FILE_NAME: replace(results, lines=lines).text()})

    return read_solution


def _current_results() -> tunableop.Results:
    tunable: Any = torch.cuda.tunable
    lines: Any = {(op, parameters): (name, f"{ms:g}") for op, parameters, name, ms in tunable.get_results()}
    return tunableop.Results(dict(tunable.get_validators()), lines)


def _tunableop_results(solution: str) -> tunableop.Results:
    return tunableop.parse(json.loads(solution).get(tunableop.FILE_NAME, ""), "the stored solution")


def is_displaced(solution: str) -> bool:
    """Says whether TunableOp holds another solution for the same problem.

    It keeps the first one that it gets.
    """
    held, wanted = _current_results().lines, _tunableop_results(solution)
    return any(held.get(problem, line)[0] != line[0] for problem, line in wanted.lines.items())


def _load(solution: str) -> None:
    wanted = _tunableop_results(solution)
    if difference := tunableop.build_difference(wanted.validators, _current_results().validators):
        raise Unsupported(f"its TunableOp solution is for another build: {difference}")
    if is_displaced(solution):
        raise Unsupported("this process has another TunableOp solution for the same problem")
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        print(wanted.text(), end="", file=file, flush=True)
        if not torch.cuda.tunable.read_file(file.name):
            raise Unsupported("TunableOp refused its stored solution")
