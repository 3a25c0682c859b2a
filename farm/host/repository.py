"""Asks a git repository about its commits, and changes nothing in it."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from farm.core.errors import FarmError


def git(folder: Path, *words: str) -> str:
    """Runs git in a folder and returns its output. It raises `FarmError` if git fails."""
    # A hook or a CI job may have pointed these at another repository.
    variables = {
        name: value
        for name, value in os.environ.items()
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
    """A Repository answers questions about the commits of one git repository."""

    root: Path

    @classmethod
    def at(cls, folder: str | None) -> "Repository":
        """Returns the repository that contains the folder, or the current folder if none is given."""
        place = Path(folder or ".").expanduser()
        try:
            return cls(Path(git(place, "rev-parse", "--show-toplevel")))
        except FarmError as error:
            raise FarmError(f"{place} is not in a git repository; name one with --repo ({error})") from None

    def commit(self, revision: str) -> str:
        """Returns the full hash of a revision."""
        try:
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except FarmError:
            raise FarmError(f"{self.root} has no revision {revision}") from None

    def subject(self, commit: str) -> str:
        """Returns the first line of a commit's message."""
        return git(self.root, "log", "-1", "--format=%s", "--no-show-signature", commit)

    def parents(self, commit: str) -> list[str]:
        """Returns the hashes of a commit's parents."""
        return git(self.root, "rev-parse", f"{commit}^@").split()

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Says whether `older` is in the history of `newer`."""
        return not git(self.root, "rev-list", "-1", older, f"^{newer}")

    def first_parent_commits(self, start: str, end: str) -> list[str]:
        """Returns the commits on the first-parent path to `end` that `start` lacks, oldest first."""
        return git(self.root, "rev-list", "--first-parent", "--reverse", end, f"^{start}").split()

    def find_tracked(self, path: str) -> Path | None:
        """Returns a file's path relative to the root.

        `path` may be relative to the current folder or to the root. The result is None for a file that is not
        part of the repository, such as a harness that serves every revision.

        """
        for spelling in (Path(path).expanduser().absolute(), self.root / path):
            place = spelling.parent.resolve() / spelling.name
            if place.is_relative_to(self.root):
                relative = place.relative_to(self.root)
                if git(self.root, "rev-list", "-1", "--all", "--", f":(literal){relative}"):
                    return relative
        return None
