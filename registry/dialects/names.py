"""Error messages for a command name that no op claims."""

import difflib
import re

from registry import torch_internals
from registry.catalog import commands, ops
from registry.errors import suggestion

# Every base name that MIOpenDriver has. The catalog says which of them farm supports.
_DRIVER_COMMAND = re.compile(
    r"(conv|bnorm|pool|softmax|gemm|activ|lrn|dropout|rnn|rnn_seq|ctc|[CBNA]{1,4}Infer|tensorop|cat|getitem|glu"
    r"|(?:transformers)?(?:amp)?adamw?|(?:add|t5)?layernorm|groupnorm|kthvalue|prelu|rope"
    r"|reduce(?:calculation|extreme)?|(?:soft|multi)marginloss)(?:b?fp(?:8|16|32|64)?|int8?)?(?:fp32)?"
)


def is_unsupported(name: str) -> bool:
    """Returns whether MIOpenDriver has this command and farm does not."""
    return name not in commands() and _DRIVER_COMMAND.fullmatch(name) is not None


def unknown_command(name: str) -> str:
    """Returns the error message for an unknown command name, with a suggestion if there is one."""
    if name.startswith("-"):
        return f"flags with no command name; put a name such as conv before {name[:40]}"
    if known := _DRIVER_COMMAND.fullmatch(name):
        if op := commands().get(known[1]):
            return f"{name} has a data type that is not supported; use one of {', '.join(op.commands)}"
        return (
            f"{name} is a known MIOpenDriver command, but is not supported; `farm ops` lists those that are"
        )
    if spelled := re.fullmatch(r"(\w+):+(\w+)[\w.]*", name, re.ASCII):
        namespaces = [op.name for op in ops() if op.name.endswith("::")]
        for near in difflib.get_close_matches(f"{spelled[1].lower()}::", namespaces, n=1, cutoff=0.8):
            exists = torch_internals.schemas_named(near + spelled[2])
            meant = near + spelled[2] if exists else f"the namespace {near}"
            return f"unknown command {name[:40]}; did you mean {meant}?"
        return f"unknown command {name[:40]}; pass the file that defines this op with --plugin"
    return f"unknown command {name[:40]}{suggestion(name, commands()) or '; `farm ops` lists the commands'}"
