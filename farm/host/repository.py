"""Asks a git repository about its commits, and changes nothing in it."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from farm.core.errors import FarmError


def git(folder: Path, *words: str) -> str:
    # A hook or a CI job may have pointed these at another repository.
    variables = {
        name: each
        for name, each in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    try:
        done = subprocess.run(
            ["git", "-C", folder, *words],
            capture_output=True,
            env=variables,
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise FarmError("revisions need git, which is not installed") from None
    if done.returncode:
        raise FarmError(f"git {words[0]} failed in {folder}: {done.stderr.strip()}")
    return done.stdout.strip()


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def at(cls, folder: str | None) -> "Repository":
        place = Path(folder or ".").expanduser()
        try:
            return cls(Path(git(place, "rev-parse", "--show-toplevel")))
        except FarmError as error:
            raise FarmError(f"{place} is not in a git repository; name one with --repo ({error})") from None

    def commit(self, revision: str) -> str:
        try:
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except FarmError:
            raise FarmError(f"{self.root} has no revision {revision}") from None

    def subject(self, commit: str) -> str:
        return git(self.root, "log", "-1", "--format=%s", "--no-show-signature", commit)

    def parents(self, commit: str) -> list[str]:
        return git(self.root, "rev-parse", f"{commit}^@").split()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return not git(self.root, "rev-list", "-1", older, f"^{newer}")

    def line(self, start: str, end: str) -> list[str]:
        """The first parents that lead to `end` and that `start` lacks, oldest first."""
        return git(self.root, "rev-list", "--first-parent", "--reverse", end, f"^{start}").split()

    def tracked(self, path: str) -> Path | None:
        """Where a file lies below the root. It is named from this folder or from the root.

        None for one that is no part of the repository, such as a harness that serves every revision.
        """
        for each in (Path(path).expanduser().absolute(), self.root / path):
            place = each.parent.resolve() / each.name
            if place.is_relative_to(self.root):
                relative = place.relative_to(self.root)
                if git(self.root, "rev-list", "-1", "--all", "--", f":(literal){relative}"):
                    return relative
        return None
