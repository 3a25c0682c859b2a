"""This module declares `farm template`, which gives the files of configs/ to a user who has no checkout."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.terminal import print_table, say
from farm.core.errors import check_choice
from farm.core.version import SOURCE_ROOT


def template(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the templates.")
    ] = None,
) -> None:
    """Print a file to start from: settings, a Slurm script, a KubeRay job or a GitHub workflow."""
    files = {path.name: path for path in sorted(_templates_folder().iterdir()) if path.is_file()}
    if name is None:
        print_table(("name", "purpose"), ((path.name, _purpose(path)) for path in files.values()))
        say("\nTo get one: farm template NAME > NAME")
        return
    check_choice(name, files, "unknown template")
    sys.stdout.write(files[name].read_text(encoding="utf-8"))


def _templates_folder() -> Path:
    """Returns configs/. A wheel has it inside the package, and a checkout has it beside the package."""
    in_wheel = SOURCE_ROOT / "farm/configs"
    return in_wheel if in_wheel.is_dir() else SOURCE_ROOT / "configs"


def _purpose(path: Path) -> str:
    """Returns the first comment of a template, which says in one line what the template is for."""
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    return next((line.removeprefix("# ") for line in lines if line.startswith("# ")), "")
