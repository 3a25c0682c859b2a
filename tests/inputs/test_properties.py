"""What holds for any text."""

import io
import sys
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from farm.inputs.reader import read_workload
from registry import parse_command
from registry.catalog import ops
from registry.dialects import DIALECTS

EXAMPLES = [line for op in ops() for line in op.examples]
PIECES = [
    *"\"'`\\;|&<>()[]{},#$%\t\n\r ^*-=:\u2013\x1b",
    *[
        "\\\n",
        '""',
        "MIOpenDriver ",
        "iree-boo-driver ",
        "${X}",
        "command,count\n",
        "12\t",
        "--csv ",
        "aten::",
    ],
]


def read_text(text, **options):
    # The blank lines keep control characters in the text from marking the file as binary.
    stream = io.TextIOWrapper(io.BytesIO(b"\n" * 600 + text.encode()))
    with mock.patch.object(sys, "stdin", stream):
        return read_workload(["-"], **options)


@st.composite
def damaged_commands(draw):
    text = draw(st.sampled_from(["", "MIOpenDriver "])) + draw(st.sampled_from(EXAMPLES))
    for piece in draw(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=5)):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + piece + text[at + draw(st.sampled_from([0, 1, 200])) :]
    return text


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(damaged_commands())
@example('conv -I "NHWC"\\\n\n')
@example('conv -I "NHWC"\\')
@example("conv --help")
def test_no_text_raises_and_no_line_goes_uncounted(text):
    workload = read_text(text)
    (file,) = workload.inputs
    assert file.rejected == len(workload.rejected)
    assert file.commands + file.rejected + file.skipped >= file.lines - sum(map(text.count, "\\^`"))
    assert all(parse_command(case.command) == (case.signature,) for case in workload.cases)


@pytest.mark.parametrize("dialect", [None, *DIALECTS])
def test_a_list_of_canonical_commands_reads_back_as_itself(dialect):
    cases = dict.fromkeys(case for line in EXAMPLES for case in parse_command(line))
    workload = read_text("\n".join(case.command() for case in cases), dialect=dialect)
    assert [case.signature for case in workload.cases] == [*cases]
    assert not workload.rejected
    assert not any("reads this line differently" in warning for warning in workload.warnings)
