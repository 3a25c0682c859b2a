"""Writes the files of one commit into a folder, with its submodules and large files."""

import contextlib
import os
import shutil
from pathlib import Path

from farm.core.errors import FarmError
from farm.host.repository import git

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_SUBMODULE_MODE = "160000"
# These settings of the user's repository say how to reach its remotes, and how to decode its files.
_LENT_SETTINGS = r"^(filter|lfs|url|http|credential|protocol)\.|^core\.sshcommand$"


def clone_commit(source: Path, commit: str, tree: Path) -> None:
    """Makes `tree` a repository that borrows the objects of `source`, and checks the commit out in it.

    Unlike `git worktree`, this leaves no trace in the source. It raises `FarmError` if a file would be missing.
    """
    _fetch_missing_objects(source, commit)
    shared = source / git(source, "rev-parse", "--git-common-dir")
    tree.mkdir(parents=True, exist_ok=True)
    git(tree, "init", "--quiet", f"--object-format={git(source, 'rev-parse', '--show-object-format')}")
    (tree / ".git/objects/info/alternates").write_bytes(os.fsencode(shared.resolve() / "objects") + b"\n")
    if (shared / "shallow").exists():
        shutil.copy(shared / "shallow", tree / ".git")
    # A build may derive its version from the tags, and a submodule's URL may be relative to the origin's.
    tags = git(source, "for-each-ref", "--format=update %(refname) %(objectname)", "refs/tags")
    git(tree, "update-ref", "--stdin", text_in=tags and f"{tags}\n")
    git(tree, "remote", "add", "origin", "--", _origin_of(source))
    settings = [("lfs.storage", str(shared.resolve() / "lfs")), *_settings_to_lend(source)]
    git(tree, "checkout", "--quiet", "--detach", commit, settings=settings)
    if missing := git(tree, "ls-files", "--deleted").splitlines():
        raise FarmError(f"git could not check out {missing[0]}, as {source} lacks its content")
    for entry in git(tree, "ls-files", "--stage", "-z").split("\0"):
        if entry.startswith(_SUBMODULE_MODE):
            _add_submodule(source, tree, entry.partition("\t")[2], entry.split()[1], settings)


def is_lfs_pointer(file: str | Path) -> bool:
    """Says whether the file holds only Git LFS's note of where its content is."""
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        return stream.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def unfetched_large_files(source: Path, tree: Path) -> list[str]:
    """Returns the files that are LFS pointers in the clone, although the source has content for them."""
    names = git(tree, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")
    return [
        name
        for name in names
        if is_lfs_pointer(tree / name) and (source / name).is_file() and not is_lfs_pointer(source / name)
    ]


def _fetch_missing_objects(source: Path, commit: str) -> None:
    """A partial clone fetches what it lacks, in one request, when it has to compare those files."""
    listed = git(source, "rev-list", "--objects", "--no-walk", "--missing=print", commit)
    if any(line.startswith("?") for line in listed.splitlines()):
        empty_tree = git(source, "hash-object", "-t", "tree", os.devnull)
        git(source, "diff", "--shortstat", "--no-ext-diff", empty_tree, commit, "--")


def _origin_of(source: Path) -> str:
    url = git(source, "config", "--default", str(source), "--get", "remote.origin.url")
    return url if ":" in url else os.path.normpath(source / url)


def _settings_to_lend(source: Path) -> list[tuple[str, str]]:
    try:
        listed = git(source, "config", "--local", "--includes", "--null", "--get-regexp", _LENT_SETTINGS)
    except FarmError:  # No setting matches.
        return []
    entries = (entry.partition("\n") for entry in listed.split("\0") if entry)
    return [(name, value if has_value else "true") for name, has_value, value in entries]


def _add_submodule(source: Path, tree: Path, path: str, commit: str, settings: list[tuple[str, str]]) -> None:
    """Takes a submodule from the user's copy of it, or else from its remote."""
    own = source / path
    if own.is_dir() and not any(own.iterdir()):
        return  # The user works without this submodule.
    if (own / ".git").exists():
        with contextlib.suppress(FarmError):
            clone_commit(own, commit, tree / path)
            return
        shutil.rmtree(tree / path, ignore_errors=True)
    git(tree, "submodule", "update", "--init", "--recursive", "--", path, settings=settings[1:])
