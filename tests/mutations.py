"""Commands near the ops' own examples, so that property tests cover a new op unasked."""

import random
import re
import shlex

from registry import Op
from registry.dialects import DRIVERS

SMALL_VALUES = ["0", "1", "2", "3", "4", "5", "6", "8", "0.5", "NHWC", "NCHW", "2x4x6x8"]
HOSTILE_VALUES = [
    *[
        "",
        " ",
        "-",
        "--",
        "-1",
        "-0",
        "1e3",
        "1e308",
        "1e999",
        "1e-400",
        "nan",
        "inf",
        "0x10",
        "1_0",
        "\u0663",
    ],
    *[
        "\u00b2",
        "x",
        ",",
        "1x",
        "0x0",
        "1,",
        "1,1",
        "2x3,",
        "2x3,1",
        "2x3x4x5,NC",
        "None",
        "True",
        "[]",
        "[[]]",
    ],
    *["{}", "'", '"', "\\", "\x00", "[" * 300, "9" * 5000, "x".join("1" * 70), str(2**31), str(2**63 - 1)],
]
_ATOM = re.compile(r"\d+|True|False|None|\[\]|''")


def mutated(op: Op, rng: random.Random, values: list[str]) -> list[str]:
    """The tokens of one of the op's examples after a few random edits."""
    name, *tokens = (token for token in shlex.split(rng.choice(op.examples)) if token not in DRIVERS)
    flags = {token for line in op.examples for token in shlex.split(line) if re.match(r"--?[A-Za-z]", token)}
    flags |= {f"--{flag.name}" for flag in op.flags.flags} if op.flags else set()
    for _ in range(rng.randint(1, 3)):
        at, edit = rng.randrange(len(tokens) or 1), rng.random()
        if edit < 0.5 and tokens and (atoms := list(_ATOM.finditer(tokens[at]))):
            atom = rng.choice(atoms)
            tokens[at] = tokens[at][: atom.start()] + rng.choice(values) + tokens[at][atom.end() :]
        elif edit < 0.8 and flags:
            tokens += [rng.choice(sorted(flags)), rng.choice(values)]
        elif edit < 0.87 and op.commands:
            name = rng.choice(sorted(op.commands))
        elif edit < 0.94:
            del tokens[at : at + 2]
        else:
            tokens[at : at + 1] = [rng.choice(values)]
    return [name, *tokens]
