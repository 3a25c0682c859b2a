"""Finds the Python functions behind an op of `torch.library`, which torch keeps out of the op's own object."""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from registry import torch_internals

_REGISTERING = ("impl", "register_kernel")


def ops_named_in(trees: Iterable[Any], values: Mapping[str, Any]) -> list[str]:
    """Returns the ops that the code calls as `torch.ops.space.name`, or through one of the named `values`."""
    names = {torch_internals.qualified_name(value) for value in values.values()}
    for node in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
        *owners, name = ast.unparse(node).split(".")
        if owners[-2:-1] == ["ops"]:
            names.add(f"{owners[-1]}::{name}")
        elif len(owners) == 1 and type(space := values.get(owners[0])).__name__ == "_OpNamespace":
            names.add(f"{getattr(space, 'name', '')}::{name}")
    return sorted(name for name in names if isinstance(name, str) and not name.startswith("aten::"))


def kernels_of(op: str, namespaces: Iterable[Mapping[str, Any]]) -> Iterator[Any]:
    """Yields the functions of a `custom_op`, and those that the modules with these globals register for the op."""
    if "torch" in sys.modules and (definition := torch_internals.custom_op_definitions.get(op)):
        yield from torch_internals.functions_of_custom_op(definition)
        return
    for namespace in namespaces:
        tree = ast.parse("".join(linecache.getlines(namespace.get("__file__") or "")))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                if any(_registers(decorator, op) for decorator in node.decorator_list):
                    # Some of these decorators return None, so that only the syntax is left.
                    found = namespace.get(node.name)
                    yield found if inspect.isfunction(found) else node
            elif isinstance(node, ast.Call) and _registers(node, op):
                for argument in (*node.args[1:], *(keyword.value for keyword in node.keywords)):
                    if isinstance(argument, ast.Lambda):
                        yield argument
                    elif isinstance(argument, ast.Name):
                        yield namespace.get(argument.id)


def _registers(node: Any, op: str) -> bool:
    """Says whether the node is a call that gives the op a kernel which computes values."""
    if not isinstance(node, ast.Call) or ast.unparse(node.func).rpartition(".")[2] not in _REGISTERING:
        return False
    texts = [argument.value for argument in node.args if isinstance(argument, ast.Constant)]
    return "Meta" not in texts and (op in texts or op.partition("::")[2] in texts)
