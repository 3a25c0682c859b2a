import pytest

import farm
from farm.analysis.labels import labels
from farm.cli.terminal import print_table
from tests.checks import only_case
from tests.command_line import ROOT


def described(case):
    return {
        "command": case.command(),
        **{name: getattr(case, name) for name in ("key", "op", "direction", "dtype")},
    }


@pytest.mark.parametrize(
    ("line", "label"),
    [
        (
            """aten::linear "[[1, 64, 576], [1536, 576]]" "['c10::BFloat16', 'c10::BFloat16']" """
            """"[[36864, 576, 1], [576, 1]]" "['', '']" """,
            "linear bf16 1x64x576 @ 1536x576",
        ),
        ("convfp16 -n 2 -c 8 -H 9 -W 9 -k 4 -F 1", "conv f16 2x8x9x9, 4x8x3x3"),
        ("swiglu --tokens 3 --hidden 8 --backward", "swiglu fwd+bwd bf16 tokens=3 hidden=8"),
    ],
)
def test_a_label_says_what_the_case_is(line, label):
    assert list(labels([described(only_case(line))]).values()) == [label]


def test_a_models_cases_stay_apart_in_a_table_that_fits(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    cases = farm.parse([*ROOT.glob("workloads/*.txt"), sorted(ROOT.glob("workloads/models/*.txt"))[0]]).cases
    print_table(
        ("count", "case"),
        [(1, label) for label in labels(described(case.signature) for case in cases).values()],
    )
    lines = capsys.readouterr().out.splitlines()[1:]
    assert len(set(lines)) == len(cases) and max(map(len, lines)) <= 80
