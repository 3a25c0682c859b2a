"""Rewrites the Python module that Inductor generates, so that it loads with no compiler.

The generated module asks Inductor for each C++ kernel by its source, and importing Inductor alone takes seconds.
"""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from farm.core.torch_internals import DEVICE_GUARD

DEVICE_INDEX = "device_index"
"""This name replaces the GPU's index, which Inductor writes into the code as a constant."""

_TAKE_DEVICE_INDEX = (DEVICE_GUARD, "torch.cuda.set_device", "get_raw_stream")
_IMPORTS_INDUCTOR = "extern_kernels"
# Importing Inductor is what registers these.
_INDUCTORS_OWN_OPS = re.compile(r"\b(torch\.ops\.prims|inductor_ops)\.")


def make_standalone(source: str, namespace: Mapping[str, Any]) -> tuple[str, list[Path]]:
    """Returns the rewritten source, and the libraries that it loads with `load_library(name)`.

    `namespace` holds the globals of the generated module.
    """
    rewriter = _Rewriter(namespace)
    tree = rewriter.visit(ast.parse(source))
    if not any(re.search(r"\basync_compile\.(?!wait\()", ast.unparse(statement)) for statement in tree.body):
        tree.body = [statement for statement in tree.body if "async_compile" not in _names(statement)]
    used = _names(tree) | ({_IMPORTS_INDUCTOR} if _INDUCTORS_OWN_OPS.search(source) else set())
    tree.body = [statement for statement in tree.body if not _is_unused_import(statement, used)]
    return ast.unparse(tree) + "\n", rewriter.libraries


class _Rewriter(ast.NodeTransformer):
    """This rewriter replaces compile requests with library loads, and the GPU's index with a variable."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace
        self.libraries: list[Path] = []

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "async_compile.cpp_pybinding":
            library = Path(self._namespace[ast.unparse(node.targets[0])].__self__.__file__)
            self.libraries.append(library)
            node.value = _expression(f"load_library({library.name!r})")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        text = ast.unparse(node)
        if ast.unparse(node.func) in _TAKE_DEVICE_INDEX:
            node.args = [_expression(DEVICE_INDEX)]
        elif re.fullmatch(r"(torch\.)?device\((type=)?'cuda', (index=)?\d+\)", text):
            return _expression(f"torch.device('cuda', {DEVICE_INDEX})")
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_gpu = isinstance(node.value, str) and re.fullmatch(r"cuda:\d+", node.value)
        return _expression(f"f'cuda:{{{DEVICE_INDEX}}}'") if is_gpu else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == _IMPORTS_INDUCTOR:
            function = getattr(self._namespace[_IMPORTS_INDUCTOR], node.attr)
            name = getattr(function, "__name__", "")
            if getattr(torch, name, None) is function:
                return _expression(f"torch.{name}")
        return self.generic_visit(node)


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _is_unused_import(statement: ast.stmt, used: set[str]) -> bool:
    return isinstance(statement, ast.ImportFrom) and used.isdisjoint(
        alias.asname or alias.name for alias in statement.names
    )
