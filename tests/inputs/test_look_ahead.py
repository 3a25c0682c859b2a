"""Too many cases are refused before they are parsed, and many lines with few cases are not."""

import pytest

from farm.core.errors import FarmError
from farm.inputs import collector, limits
from farm.inputs.reader import read_workload

LIMIT = 5_000


@pytest.fixture(autouse=True)
def parsed(monkeypatch):
    """Lowers the limit, and lists the signatures that were parsed."""
    seen, case = [], collector.Collector.case
    monkeypatch.setattr(limits, "MAX_CASES", LIMIT)
    monkeypatch.setattr(collector.Collector, "case", lambda *args: seen.append(args[1]) or case(*args))
    return seen


def convs(sizes, flags="-F 1"):
    return "".join(f"conv -n {size} {flags}\n" for size in sizes)


@pytest.mark.parametrize(("lines", "flags"), [(LIMIT + 1, "-F 1"), (LIMIT // 2, "-F 0"), (LIMIT * 9, "-F 1")])
def test_the_refusal_comes_early(read, parsed, lines, flags):
    with pytest.raises(FarmError, match="over 5,000 distinct cases"):
        read(convs(range(1, lines + 1), flags))
    assert len(parsed) < LIMIT / 2


def test_later_files_count_too(tmp_path, parsed):
    for index in range(4):
        (tmp_path / f"{index}.txt").write_text(convs(range(1, 1_500), f"-c {index + 1} -F 1"))
    with pytest.raises(FarmError, match="going by a sample"):
        read_workload(sorted(tmp_path.iterdir()))
    assert len(parsed) < LIMIT / 2


def test_many_distinct_lines_with_fewer_cases_are_read_whole(read):
    workload = read("".join(f"[{line}] 1 conv -n {line % 2_500 + 1} -F 1\n" for line in range(20_000)))
    assert [(case.line, case.count) for case in workload.cases] == [(line, 8) for line in range(1, 2_501)]
