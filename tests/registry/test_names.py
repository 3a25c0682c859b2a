"""What is said of a command that no op claims."""

import pytest

from registry import ParseError, parse_command


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("my::op", "pass the file that defines this op with --plugin"),
        ("mine::conv", "pass the file that defines this op with --plugin"),
        ("atn::nothing", "did you mean the namespace aten::?"),
        ("aten:mm", "did you mean aten::mm?"),
    ],
)
def test_only_what_exists_is_suggested(name, advice):
    with pytest.raises(ParseError) as raised:
        parse_command(name)
    assert str(raised.value) == f"unknown command {name}; {advice}"
