"""What to say about a command name that no op claims."""

import re

from registry.catalog import commands, ops
from registry.errors import suggestion

# Every base name that MIOpenDriver has. The catalog says which of them farm supports.
_DRIVER_COMMAND = re.compile(
    r"(conv|bnorm|pool|softmax|gemm|activ|lrn|dropout|rnn|rnn_seq|ctc|CBAInfer|tensorop|cat|getitem|glu"
    r"|(?:transformers)?(?:amp)?adamw?|(?:add|t5)?layernorm|groupnorm|kthvalue|prelu|rope"
    r"|reduce(?:calculation|extreme)?|(?:soft|multi)marginloss)(?:b?fp(?:8|16|32|64)?|int8?)?(?:fp32)?"
)


def is_unsupported(name: str) -> bool:
    """Whether MIOpenDriver has this command, and farm has not."""
    return name not in commands() and _DRIVER_COMMAND.fullmatch(name) is not None


def unknown_command(name: str) -> str:
    if name.startswith("-"):
        return f"flags with no command name; put a name such as conv before {name[:40]}"
    if known := _DRIVER_COMMAND.fullmatch(name):
        if op := commands().get(known[1]):
            return f"{name} has a data type that is not supported; use one of {', '.join(op.commands)}"
        return (
            f"{name} is a known MIOpenDriver command, but is not supported; `farm ops` lists those that are"
        )
    member = name.rpartition(":")[2]
    namespaced = [op.name + member[:40] for op in ops() if op.name.endswith("::") and ":" in name]
    hint = suggestion(name, [*commands(), *namespaced]) or "; `farm ops` lists the commands"
    return f"unknown command {name[:40]}{hint}"
