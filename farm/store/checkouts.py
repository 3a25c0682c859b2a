"""Checks out and builds revisions in farm's cache, each once."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from farm.core.errors import FarmError, log
from farm.core.masking import masked_log
from farm.core.settings import Settings
from farm.host.repository import Repository, git
from farm.store.cache.folder import cache_root

_LOG_LINES = 15


class Unbuildable(FarmError):
    """The revision cannot be measured, though others may."""


class Checkouts:
    """Checkouts keeps a built checkout of each revision in the cache folder."""

    def __init__(self, settings: Settings) -> None:
        self.repository = Repository.at(settings.repo)
        self._build_command, self._timeout = settings.build, settings.build_timeout
        self._root = Path(cache_root(settings.cache)).absolute() / "checkouts"
        self._made: list[Path] = []

    def build(self, commit: str, variables: Mapping[str, str]) -> Path:
        """Returns the root of a commit's checkout, and builds it first if that was not done before.

        `variables` are added to the environment of the build.
        """
        recipe = repr((str(self.repository.root), self._build_command, sorted(variables.items())))
        folder = self._root / f"{commit[:12]}-{hashlib.sha256(os.fsencode(recipe)).hexdigest()[:12]}"
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "built").exists():
                self._made.append(folder)
                self._make(commit, folder, variables)
                (folder / "built").touch()
        return folder / "tree"

    def remove_new(self) -> None:
        """Deletes the checkouts that this object made."""
        for folder in self._made:
            shutil.rmtree(folder, ignore_errors=True)

    def _make(self, commit: str, folder: Path, variables: Mapping[str, str]) -> None:
        shutil.rmtree(tree := folder / "tree", ignore_errors=True)
        # Unlike `git worktree`, a shared clone leaves no trace in the user's repository.
        git(folder, "clone", "--quiet", "--shared", "--no-checkout", str(self.repository.root), str(tree))
        git(tree, "checkout", "--quiet", "--detach", commit)
        if self._build_command:
            log.info("building %s", commit[:12])
            if cause := _failure_of(self._build_command, tree, os.environ | variables, self._timeout):
                output = (folder / "build.log").read_text(errors="replace").splitlines()[-_LOG_LINES:]
                raise Unbuildable("\n".join([f"the build of {commit[:12]} {cause}", *output]))


def _failure_of(command: str, tree: Path, variables: Mapping[str, str], seconds: float) -> str | None:
    """Runs a build command. It returns why the build failed, or None if it succeeded."""
    with (
        masked_log(tree.parent / "build.log") as output,
        subprocess.Popen(
            command,
            shell=True,
            cwd=tree,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as build,
    ):
        try:
            return f"exited with status {code}" if (code := build.wait(seconds)) else None
        except subprocess.TimeoutExpired:
            return f"took over {seconds:g} s, which --build-timeout limits"
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(build.pid, signal.SIGKILL)
