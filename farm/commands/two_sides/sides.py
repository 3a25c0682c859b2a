"""This module turns the KEY=VALUE words of --base and --new into what each side runs."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from farm.commands.two_sides.tree_files import WorkingFiles
from farm.commands.two_sides.tree_plugins import choose_problems, for_tree, locate_in_tree, read_tree
from farm.core.errors import FarmError, check_choice
from farm.core.jobs import Launch
from farm.core.manifest import PluginDigest
from farm.core.settings import Settings
from farm.engine.pairs import SideCode, TreeFiles, find_interpreter
from farm.engine.shipping.variables import bundle_of_variables
from farm.host.side_tree import EARLY_TREE_VARIABLE, SideTree
from farm.host.tether import run_tethered
from farm.kernels.knobs import SecretKnobError
from farm.kernels.needs import Needs
from farm.kernels.plugin_sources import Plugin, given_plugins, installed_plugins
from farm.kernels.plugins import plugins_loaded
from farm.store.checkouts import Checkouts
from farm.store.database.reading import read_database

_REPEATABLE = ("plugin", "solutions", "knob")
_KEYS = (*_REPEATABLE, "implementation", "backend", "tuning_db", "python", "rev", "env.NAME")
# These are imported before a worker is forked, so a checkout of one needs a process of its own.
_IMPORTED_EARLY = ("torch", "numpy", "sympy", "triton", "mpmath", "torchgen", "typing_extensions", "tqdm")
_OLDEST_PYTHON = (3, 11)
_PROBE = (
    "import sys, json, importlib.util as u; "
    "print(json.dumps([sys.version_info[:2], bool(u.find_spec('torch'))]))"
)


@dataclass(frozen=True)
class SidePlan:
    """A SidePlan says with which settings, interpreter, variables and revision one side runs."""

    role: str
    settings: Settings
    """These are the shared settings, overridden by this side's own."""
    python: str | None = None
    variables: tuple[tuple[str, str], ...] = ()
    revision: str | None = None
    tree: SideTree | None = None
    """If the sides are revisions, this says where the side's code lies."""
    plugins: tuple[Plugin, ...] = ()
    """These are the given plugins as they were read for that tree."""
    files: TreeFiles | None = None
    """On a cluster, this lets the tree travel."""

    @property
    def has_own_environment(self) -> bool:
        """If this is true, the side's plugins may import modules that only its own processes have."""
        return bool(self.python or self.variables or self.tree)

    def check_out(self, checkouts: Checkouts, working_files: WorkingFiles) -> "SidePlan":
        """Returns the side with its paths pointing into its built revision.

        A side without a revision uses the repository's own files, as they are.
        """
        repository = checkouts.repository
        root = checkouts.build(self.revision, dict(self.variables)) if self.revision else repository.root

        def locate(path: str) -> str:
            return locate_in_tree(path, root, repository, self.revision)

        own = self.settings
        settings = replace(
            own,
            plugin=tuple(map(locate, own.plugin)),
            problems=tuple(choose_problems(path, locate(path)) for path in own.problems),
            solutions=tuple(map(locate, own.solutions)),
            tuning_db=own.tuning_db and locate(own.tuning_db),
        )
        tree, plugins = read_tree(root, repository, given_plugins(settings))
        python = self.python and locate(self.python)
        files = (
            None if own.runs_here else working_files.for_tree(tree, plugins, has_other_python=bool(python))
        )
        return replace(self, settings=settings, tree=tree, plugins=tuple(plugins), python=python, files=files)

    def interpreter(self) -> str | None:
        """Returns the side's own Python. On a cluster, it may be one that only the nodes have."""
        if self.python and not self.settings.runs_here:
            return find_interpreter(self.python) or os.path.expanduser(self.python)
        return self.python and _usable_interpreter(self.python, dict(self.variables))

    def code(self) -> SideCode:
        """Returns what a worker needs to start a process with this side's code."""
        tree, variables = self.tree, self.variables
        python = self.interpreter()
        installed = installed_plugins()
        if tree:
            installed = [for_tree(plugin, tree) for plugin in installed]
            variables += _variables_for_early_imports(tree, has_other_python=bool(python))
        bundles = () if self.settings.runs_here else bundle_of_variables(dict(self.variables))
        return SideCode(
            Launch(python, variables), (*installed, *self.read_plugins()), tree, self.files, bundles
        )

    def needs(self) -> list[Needs]:
        """Returns what the side's plugins use of this machine, without the packages that the side brings along."""
        own = {*self.tree.modules, *self.tree.other_packages} if self.tree else set()
        has_own_packages = self.python or "PYTHONPATH" in dict(self.variables)

        def on_node(needs: Needs) -> Needs:
            names = () if has_own_packages else needs.packages.keys() - own
            return replace(needs, packages={name: needs.packages[name] for name in names})

        return [on_node(plugin.needs) for plugin in self.read_plugins() if plugin.needs]

    def digests(self) -> list[PluginDigest]:
        """Returns the digests of the side's plugins and of its tuning database."""
        digests = [PluginDigest(plugin.origin, plugin.digest) for plugin in self.read_plugins()]
        database = self.settings.tuning_db
        return digests + ([PluginDigest(database, read_database(database).digest)] if database else [])

    def read_plugins(self) -> Sequence[Plugin]:
        """Returns the side's plugins and problem sets, without running them."""
        return self.plugins if self.tree else given_plugins(self.settings)

    @contextlib.contextmanager
    def load_plugins(self) -> Iterator[bool]:
        """Loads the side's plugins into this process for planning, and says whether that could be done."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(plugins_loaded(self.settings))
                is_loaded = True
            except FarmError as error:
                if isinstance(error, SecretKnobError) or not self.has_own_environment:
                    raise
                is_loaded = False  # If the side's own process cannot load them either, it reports that.
            yield is_loaded


def _variables_for_early_imports(tree: SideTree, *, has_other_python: bool) -> tuple[tuple[str, str], ...]:
    """Returns the variable that makes a template process import torch and its like from the tree, if it has them."""
    modules, others = (
        {name: folders[name] for name in _IMPORTED_EARLY if name in folders}
        for folders in (tree.modules, tree.other_packages if has_other_python else {})
    )
    if not (modules or others):
        return ()
    early = replace(tree, paths=(), modules=modules, other_packages=others, libraries={})
    return ((EARLY_TREE_VARIABLE, json.dumps(asdict(early))),)


def pin_revision(words: Sequence[str], commit: str | None) -> tuple[str, ...]:
    """Returns a side's words with the commit in place of the revision's name, which may move."""
    return tuple(f"rev={commit}" if word.partition("=")[0].strip() == "rev" else word for word in words)


def parse_side(role: str, words: Sequence[str], shared: Settings) -> SidePlan:
    """Returns the side that the KEY=VALUE words describe."""
    stated: dict[str, list[str]] = {}
    for word in words:
        key, equals, value = word.partition("=")
        is_variable = re.fullmatch(r"env\.[A-Za-z_]\w*", key) and "\0" not in value
        key = key if is_variable else key.strip().replace("-", "_")
        if not equals or not (value or is_variable):
            raise FarmError(f"--{role} takes KEY=VALUE, such as plugin=FILE or rev=main, not {word!r}")
        if not is_variable:
            check_choice(
                key, [name for name in _KEYS if name != key or "." not in name], f"--{role} has no key"
            )
        if key in stated and key not in _REPEATABLE:
            raise FarmError(f"--{role} gives {key} twice")
        stated.setdefault(key, []).append(value)
    first_values = {key: values[0] for key, values in stated.items()}
    own_knobs = {knob.partition("=")[0] for knob in stated.get("knob", ())}
    settings = replace(
        shared,
        plugin=(*shared.plugin, *map(os.path.expanduser, stated.get("plugin", ()))),
        solutions=(*shared.solutions, *stated.get("solutions", ())),
        knob=(
            *(knob for knob in shared.knob if knob.partition("=")[0] not in own_knobs),
            *stated.get("knob", ()),
        ),
        backend=tuple(stated.get("backend", shared.backend)),
        implementation=first_values.get("implementation", shared.implementation),
        tuning_db=first_values.get("tuning_db", shared.tuning_db),
    )
    if settings.implementation == "all":
        raise FarmError("a side takes one implementation; leave the flag out to compare each of your own")
    if "backend" in stated and len(shared.backend) > 1:
        raise FarmError(f"--{role} names a backend, so --backend can name only one")
    variables = tuple(
        sorted((key[4:], value) for key, value in first_values.items() if key.startswith("env."))
    )
    return SidePlan(role, settings, first_values.get("python"), variables, first_values.get("rev"))


def _usable_interpreter(stated: str, variables: dict[str, str]) -> str:
    """Returns the path of a Python with torch on this machine, given a program or an environment's folder."""
    if not (program := find_interpreter(stated)):
        raise FarmError(f"python={stated} is neither a program nor a Python environment")
    try:
        probe = run_tethered([program, "-c", _PROBE], variables=os.environ | variables, seconds=60)
        version, has_torch = json.loads(probe.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise FarmError(f"python={stated} does not run Python") from None
    if tuple(version) < _OLDEST_PYTHON:
        raise FarmError(f"python={stated} is Python {version[0]}.{version[1]}, and farm needs 3.11 or later")
    if not has_torch:
        raise FarmError(f"python={stated} has no torch")
    return program
