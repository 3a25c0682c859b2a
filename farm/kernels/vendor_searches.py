"""Runs a vendor's search, and takes down its solution, so that later processes run the very same kernel."""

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
"""After the kernel's first call, gives the column `solution`."""


def prepared(recipe: Recipe, solution: str | None) -> tuple[Recipe, Search]:
    """The recipe with the function to build: one that replays the solution, or else one that searches."""
    search = recipe.program.function
    if not isinstance(search, VendorSearch):
        return recipe, lambda: None
    if solution and search.library == TUNABLEOP:
        _load(solution)
    function = search.replaying if solution else search.searching
    recipe = replace(recipe, program=replace(recipe.program, function=function))
    if solution or search.library == CUDNN:  # cuDNN has no way to name or store a plan
        return recipe, lambda: solution
    return recipe, _written_by_miopen if search.library == MIOPEN else _found_by_tunableop(search)


def replaying(recipe: Recipe, solution: str | None) -> Recipe:
    """For the user's own process, in which MIOpen reads whichever folder the program was started with."""
    search = recipe.program.function
    if isinstance(search, VendorSearch) and search.library == MIOPEN:
        raise Unsupported("MIOpen runs it by itself, given the folder from farm export --format miopen")
    return prepared(recipe, solution)[0]


def _written_by_miopen() -> str | None:
    if not (databases := miopen.databases_in(Path(os.environ[MIOPEN_DATABASES]))):
        raise Unsupported("MIOpen wrote no database, so PyTorch does not give it this case")
    return solution_text(databases)


def _found_by_tunableop(search: VendorSearch) -> Search:
    before = _in_this_process().lines

    def found() -> str | None:
        results = _in_this_process()
        # Cases that differ in alpha, say, are one problem to TunableOp, which searches it only once.
        lines = {
            key: line for key, line in results.lines.items() if key not in before or key == search.problem
        }
        if all(line[0] == tunableop.DEFAULT for line in lines.values()):
            raise Unsupported("TunableOp chose the default" if lines else "TunableOp does not take this call")
        return solution_text({tunableop.FILE_NAME: replace(results, lines=lines).text()})

    return found


def _in_this_process() -> tunableop.Results:
    tunable: Any = torch.cuda.tunable
    lines: Any = {(op, parameters): (name, f"{ms:g}") for op, parameters, name, ms in tunable.get_results()}
    return tunableop.Results(dict(tunable.get_validators()), lines)


def _tunableop_results(solution: str) -> tunableop.Results:
    return tunableop.parse(json.loads(solution).get(tunableop.FILE_NAME, ""), "the stored solution")


def is_displaced(solution: str) -> bool:
    """TunableOp keeps the first solution that it meets for a problem."""
    held, wanted = _in_this_process().lines, _tunableop_results(solution)
    return any(held.get(problem, line)[0] != line[0] for problem, line in wanted.lines.items())


def _load(solution: str) -> None:
    wanted = _tunableop_results(solution)
    if difference := tunableop.build_difference(wanted.validators, _in_this_process().validators):
        raise Unsupported(f"its TunableOp solution is for another build: {difference}")
    if is_displaced(solution):
        raise Unsupported("this process has another TunableOp solution for the same problem")
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        print(wanted.text(), end="", file=file, flush=True)
        if not torch.cuda.tunable.read_file(file.name):
            raise Unsupported("TunableOp refused its stored solution")
