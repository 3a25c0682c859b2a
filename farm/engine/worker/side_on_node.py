"""Points a side's code at the places where this node keeps the side's tree."""

import json
import os
import socket
from collections.abc import Mapping
from dataclasses import asdict, replace

from farm.core.errors import FarmError
from farm.engine.pairs import WRONG_CODE, SideCode, TreeFiles
from farm.engine.shipping.variables import variables_on_this_node
from farm.host.node_paths import on_this_node
from farm.host.side_tree import EARLY_TREE_VARIABLE, SideTree, path_below


def side_on_this_node(code: SideCode) -> SideCode:
    """Returns the code with this node's paths. Raises `FarmError` if the tree cannot work where it lies."""
    variables = variables_on_this_node(dict(code.launch.variables))
    code = replace(code, launch=replace(code.launch, variables=tuple(variables.items())))
    return _with_tree_here(code, code.tree, code.files) if code.tree and code.files else code


def _with_tree_here(code: SideCode, tree: SideTree, files: TreeFiles) -> SideCode:
    roots = {tree.root: files.checkout or files.working, tree.working_root: files.working}
    copies = {root: on_this_node(root, bundle) for root, bundle in roots.items()}
    if copies[tree.root] != tree.root:
        _refuse_bound_libraries(files)
    variables = dict(code.launch.variables)
    if early := variables.get(EARLY_TREE_VARIABLE):
        variables[EARLY_TREE_VARIABLE] = json.dumps(
            asdict(_moved_tree(SideTree(**json.loads(early)), copies))
        )
    # The loader goes on to this variable when it does not find the folders of a library's RPATH.
    # The sides then differ in their variables, so each wave needs new templates, which takes seconds.
    folders = [_moved(folder, copies) for folder in files.library_folders]
    if folders := [
        folder for folder in folders if folder not in files.library_folders and os.path.isdir(folder)
    ]:
        stated = variables.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"))
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [*folders, stated]))
    own = _moved_tree(tree, copies)
    own = replace(
        own,
        paths=tuple(dict.fromkeys([*own.paths, *(_moved(path, copies) for path in files.import_folders)])),
        lacking=files.lacking,
        editable={name: _moved(file, copies) for name, file in files.editable.items()},
        installed=files.installed,
        current_folder=_moved(files.current_folder, copies)
        if path_below(files.current_folder, tree.working_root)
        else None,
    )
    launch = replace(code.launch, variables=tuple(variables.items()))
    return replace(code, launch=launch, tree=own)


def _refuse_bound_libraries(files: TreeFiles) -> None:
    for library, needed in files.bound_libraries.items():
        raise FarmError(
            f"{WRONG_CODE}: {library} needs {needed} by that whole path, but {socket.gethostname()} has the "
            "files at another. Link it with -L and -l, or give it a soname"
        )


def _moved_tree(tree: SideTree, copies: Mapping[str, str]) -> SideTree:
    def moved(paths: Mapping[str, str]) -> dict[str, str]:
        return {name: _moved(path, copies) for name, path in paths.items()}

    return replace(
        tree,
        root=_moved(tree.root, copies),
        paths=tuple(_moved(path, copies) for path in tree.paths),
        modules=moved(tree.modules),
        other_packages=moved(tree.other_packages),
        libraries=moved(tree.libraries),
        copies={root: copy for root, copy in copies.items() if copy != root},
    )


def _moved(path: str, copies: Mapping[str, str]) -> str:
    """The cache may lie among the working files, so the innermost root counts."""
    roots = [root for root in copies if path_below(path, root)]
    return copies[root := max(roots, key=len)] + path.removeprefix(root) if roots else path
