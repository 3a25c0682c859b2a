"""Public command lists and pasted text, kept outside the repository. Skipped where they are absent."""

import json
from pathlib import Path

import pytest

from farm.inputs.reader import read_workload

SHARED = Path(__file__).parents[3] / "shared"
pytestmark = pytest.mark.skipif(not (SHARED / "corpus").is_dir(), reason="the public lists are not here")

BROKEN_LINES = {
    "mituna/all.txt": [762, 763, 1341],
    "mituna/csmall.txt": [1, 2, 3, 4, 5, 6, 7],
    "fusilli/test_commands.txt": [2, 3, 4, 5, 8],
}


def test_every_labelled_command_gives_its_cases(read):
    labelled = [json.loads(line) for line in (SHARED / "corpus/expected.jsonl").read_text().splitlines()]
    assert len(labelled) == 146
    for entry in labelled:
        workload = read(entry["command"], dialect=entry["dialect"])
        got = [
            {"op": s.op, "direction": s.direction, "dtype": s.dtype, "output_shape": [*s.outputs()[0].shape]}
            for s in (case.signature for case in workload.cases)
        ]
        assert (got, workload.rejected) == (entry["cases"], []), entry["command"]


@pytest.mark.parametrize("clean", sorted(SHARED.glob("pasted/*.clean.txt")), ids=lambda path: path.name)
def test_pasted_text_gives_the_cases_of_its_clean_twin(clean):
    expected = read_workload([clean])
    pasted = read_workload([clean.with_name(clean.name.replace(".clean", ""))])
    assert expected.cases
    assert [case.key for case in pasted.cases] == [case.key for case in expected.cases]
    assert pasted.rejected == expected.rejected == []


@pytest.mark.parametrize("path", sorted(SHARED.glob("corpus/*/*.txt")), ids=lambda path: path.name)
def test_every_line_parses_but_the_broken_ones(path):
    broken = BROKEN_LINES.get(f"{path.parent.name}/{path.name}", [])
    workload = read_workload([path], dialect="boo" if path.parent.name == "boo" else None)
    lines = [line for line in map(str.strip, path.read_text().splitlines()) if line[:1] not in ("", "#")]
    assert [rejection.line for rejection in workload.rejected] == broken
    assert workload.inputs[0].commands == len(lines) - len(broken)


def test_leading_dimensions_that_the_client_would_raise_are_warned_of():
    workload = read_workload([SHARED / "corpus/rocblas/sgemm_msra_batched.sh.txt"])
    warned = "\n".join(workload.warnings)
    assert all(
        f":{line}: {name} is too small" in warned for line, name in ((14, "ldc"), (16, "lda"), (18, "ldb"))
    )
