"""Checks out and builds revisions in farm's cache, and deletes the checkouts that nobody uses."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from farm.core.errors import FarmError, log
from farm.core.masking import masked_log
from farm.core.settings import Settings
from farm.host.cloning import clone_commit, unfetched_large_files
from farm.host.repository import Repository, variables_for_git
from farm.host.tether import run_tethered
from farm.store.cache.folder import Cache

FORMAT_VERSION = 2
"""This is part of each folder's name, so a checkout with another layout is never used, and is pruned in time."""

_SECTION = "checkouts"
_FOLDER_NAME = re.compile(r"[0-9a-f]{12}-[0-9a-f]{12}")
_IN_USE = "lock"  # Each command that uses a checkout holds a shared lock on this file.
_BUILT = "built"  # This file is written last, and touched at each use.
_TEMPORARY = "temporary"  # With this file, a checkout is deleted when a bisection ends.
_MOST_KEPT = 4
_KEPT_SECONDS = 30 * 86_400
_LOG_LINES = 30


class Unbuildable(FarmError):
    """The revision cannot be measured, though others may."""


class Checkouts:
    """Checkouts builds revisions in the cache folder, and keeps others from deleting them until `release`."""

    def __init__(self, settings: Settings, *, are_temporary: bool = False) -> None:
        """If the checkouts `are_temporary`, `remove_temporary` deletes those that no other command has used."""
        self.repository = Repository.at(settings.repo)
        self._build_command, self._timeout = settings.build, settings.build_timeout
        self._cache, self._are_temporary = Cache.create(settings.cache).root.resolve(), are_temporary
        self._held: dict[Path, IO[str]] = {}

    def build(self, commit: str, variables: Mapping[str, str]) -> Path:
        """Returns the root of a commit's checkout, and builds it first if that was not done before.

        `variables` are added to the environment of the build.
        """
        folder = self._cache / _SECTION / f"{commit[:12]}-{self._recipe(variables)}"
        # The checkout has the repository's name, because a solution is named after its folder.
        tree = folder / "tree" / self.repository.root.name
        try:
            if folder not in self._held:
                self._held[folder] = _hold(folder)
            with open(folder / "build.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not ((folder / _BUILT).exists() and (tree / ".git").exists()):
                    self._make(commit, folder, tree, variables)
                if not self._are_temporary:
                    (folder / _TEMPORARY).unlink(missing_ok=True)
                (folder / _BUILT).touch()
        except BaseException as error:
            if folder in self._held:
                self._held.pop(folder).close()
                _remove_if_idle(folder)
            if isinstance(error, OSError):
                raise FarmError(f"cannot make a checkout in {folder.parent}: {error.strerror}") from None
            raise
        return tree

    def prune(self) -> None:
        """Deletes unfinished checkouts and all but the last few that were used. Those in use stay."""
        for rank, folder in enumerate(sorted(_folders(self._cache), key=_last_use, reverse=True)):
            if rank >= _MOST_KEPT or time.time() - _last_use(folder) > _KEPT_SECONDS:
                _remove_if_idle(folder)

    def release(self) -> None:
        """Prunes the other checkouts, and then allows these to be deleted."""
        self.prune()
        while self._held:
            self._held.popitem()[1].close()

    def remove_temporary(self) -> None:
        """Deletes the temporary checkouts of this repository and build, also those of an interrupted command."""
        self.release()
        for folder in _folders(self._cache):
            if folder.name.endswith(self._recipe({})) and (folder / _TEMPORARY).exists():
                _remove_if_idle(folder)

    def _recipe(self, variables: Mapping[str, str]) -> str:
        root = str(self.repository.root)
        recipe = repr([FORMAT_VERSION, root, self._build_command, sorted(variables.items())])
        return hashlib.sha256(os.fsencode(recipe)).hexdigest()[:12]

    def _make(self, commit: str, folder: Path, tree: Path, variables: Mapping[str, str]) -> None:
        (folder / _BUILT).unlink(missing_ok=True)
        _remove_tree(tree.parent)
        (folder / _TEMPORARY).touch()
        try:
            clone_commit(self.repository.root, commit, tree)
        except FarmError as error:
            raise Unbuildable(f"cannot check out {commit[:12]}: {error}") from None
        if self._build_command:
            log.info("building %s", commit[:12])
            log_file = folder / "build.log"
            if cause := _failure_of(self._build_command, tree, variables, self._timeout, log_file):
                output = log_file.read_text(errors="replace").splitlines()[-_LOG_LINES:]
                raise Unbuildable("\n".join([f"the build of {commit[:12]} {cause}", *output]))
        if pointers := unfetched_large_files(self.repository.root, tree):
            raise Unbuildable(
                f"{pointers[0]} is only a Git LFS pointer in {commit[:12]}; "
                f"run git lfs install, and git lfs fetch origin {commit[:12]}"
            )


def remove_idle_checkouts(cache: Cache, *, dry_run: bool) -> list[Path]:
    """Deletes every checkout that no command is using, and returns their folders."""
    return [folder for folder in _folders(cache.root) if _remove_if_idle(folder, dry_run=dry_run)]


def _folders(cache: Path) -> Iterator[Path]:
    """Yields the folders that farm has made. It makes no links, so a link leads to someone else's files."""
    for lock in sorted(cache.glob(f"{_SECTION}/*/{_IN_USE}")):
        if _FOLDER_NAME.fullmatch(lock.parent.name) and not lock.parent.is_symlink():
            yield lock.parent


def _last_use(folder: Path) -> float:
    try:
        return (folder / _BUILT).stat().st_mtime
    except OSError:
        return 0.0


def _hold(folder: Path) -> IO[str]:
    """Makes the folder if need be, and returns an open file that keeps it from being deleted."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            lock = stack.enter_context(open(folder / _IN_USE, "a+"))
            fcntl.flock(lock, fcntl.LOCK_SH)
            if _is_current(lock):  # Another command may have deleted the folder while this one waited.
                stack.pop_all()
                return lock


def _is_current(lock: IO[str]) -> bool:
    return os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name))


def _remove_if_idle(folder: Path, *, dry_run: bool = False) -> bool:
    """Deletes a checkout, and returns False if it is in use or cannot be deleted."""
    try:
        with open(folder / _IN_USE, "r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _is_current(lock):
                return False
            if dry_run:
                return True
            # The order matters: half a checkout must not count as built, and the lock guards all the rest.
            (folder / _BUILT).unlink(missing_ok=True)
            _remove_tree(folder / "tree")
            for file in sorted(folder.iterdir(), key=lambda file: file.name == _IN_USE):
                file.unlink()
    except OSError:
        return False
    with contextlib.suppress(OSError):  # Another command may have begun to use the folder again.
        folder.rmdir()
    return True


def _remove_tree(tree: Path) -> None:
    shutil.rmtree(tree, ignore_errors=True)
    if tree.exists():  # Some build tools make their folders read-only.
        for parent, names, _ in os.walk(tree):
            for folder in (Path(parent, name) for name in names):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(tree)


def _failure_of(
    command: str, tree: Path, variables: Mapping[str, str], seconds: float, log_file: Path
) -> str | None:
    """Runs a build command. It returns why the build failed, or None if it succeeded."""
    with masked_log(log_file) as output:
        try:
            code = run_tethered(
                ["/bin/sh", "-c", command],
                variables={**variables_for_git(), **variables},
                seconds=seconds,
                cwd=tree,
                stdout=output,
                stderr=output,
            ).returncode
        except subprocess.TimeoutExpired:
            return f"took over {seconds:g} s, which --build-timeout limits"
    return f"exited with status {code}" if code else None
