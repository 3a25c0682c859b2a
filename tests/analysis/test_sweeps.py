"""Which cases make a sweep, which kernel wins a size, and what the terminal prints of it."""

import itertools
import random

import pytest
from typer.testing import CliRunner

from farm.analysis.failure_causes import causes_of
from farm.analysis.results import as_frame, fold
from farm.analysis.sweeps import sweeps_of
from farm.analysis.swept_sizes import swept_sizes
from farm.cli import app
from farm.cli.summary import print_summary
from farm.store.runs.reading import find_run
from tests.synthetic_runs import row, sweep_rows, write_run


def found_in(commands, op="op"):
    cases = [row(command, op=op, bytes=at) for at, command in enumerate(commands)]
    return [(" ".join(one.words[2:]), one.axis, list(one.sizes.values())) for one in swept_sizes(cases)]


def lists(*shapes, constant=None, transposed=False):
    strides = [[1, rows] if transposed else [columns, 1] for rows, columns in shapes]
    last = ([[]], ["ScalarList"], [[]], [str(constant)]) if constant else ([], [], [], [])
    columns = (list(map(list, shapes)), ["float"] * len(shapes), strides, [""] * len(shapes))
    return "aten::op " + " ".join(f'"{column + more}"' for column, more in zip(columns, last, strict=True))


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (
            [f"op --hidden {h} --rows {r}" for r in (1, 16, 40, 128) for h in (8, 16, 32)],
            [(f"hidden={h}", "rows", [1, 16, 40, 128]) for h in (8, 16, 32)],
        ),
        (
            [f"op -m {n} -n {n} -k {n} --act {act}" for n in (8, 64, 16) for act in ("relu", "gelu")],
            [("act=relu", "m=n=k", [8, 16, 64]), ("act=gelu", "m=n=k", [8, 16, 64])],
        ),
        ([f"op -m {4 * n} -n {n} -k 3" for n in (1, 2, 5)], [("m=4*n k=3", "n", [1, 2, 5])]),
        (
            [
                *(f"op -m {n} -n {n}" for n in (2, 3, 4)),
                "op -m 9 -n 5",
                *(f"op -m {m} -n 7" for m in (1, 2, 3, 8)),
            ],
            [("n=7", "m", [1, 2, 3, 8]), ("", "m=n", [2, 3, 4])],
        ),
        (
            [f"op --shape 2x{n}x8 --causal true" for n in (1, 2, 3)],
            [("shape=[2, N, 8] causal", "N", [1, 2, 3])],
        ),
        ([f"op --density {p}" for p in (0.5, 0.1, 1.0)], [("", "density", [0.1, 0.5, 1.0])]),
        ([lists((n, 8), (8, 4)) for n in (1, 2, 9)], [("[N, 8] [8, 4]", "N", [1, 2, 9])]),
        ([lists((3, n), constant=[n]) for n in (4, 8, 16)], [("[3, N] arg1=N", "N", [4, 8, 16])]),
        ([lists((n, 8), transposed=n == 4) for n in (2, 4, 8)], []),
        (
            [lists((n, 8), transposed=True) for n in (2, 4, 8)],
            [("[N, 8] layout0=order(1, 0)", "N", [2, 4, 8])],
        ),
        ([f"op --act {act}" for act in "abc"], []),
        (["op -n 1", "op -n 2"], []),
        ([f"op -c {c} -H {3584 // c}" for c in (64, 128, 256)], []),
        ([*(f"op -c 1 -k {k}" for k in (1, 2, 3)), *(f"op -c {c} -k {c * c}" for c in (2, 3, 5, 7))], []),
    ],
)
def test_a_sweep_is_cases_that_differ_in_one_size(commands, expected):
    assert found_in(commands) == expected


def test_a_flag_that_is_left_out_has_its_default():
    commands = [f"MIOpenDriver gemm -m 8 -n 8 -k 8{flag}" for flag in ("", " -b 2", " -b 4")]
    assert found_in(commands, "gemm") == [("m=8 n=8 k=8", "b", [1, 2, 4])]


def test_a_number_that_changes_no_work_is_no_size():
    assert not swept_sizes([row(f"op --mode {mode}") for mode in range(5)])


def test_a_grid_in_any_order_is_covered_once():
    commands = [f"op -a {a} -b {b} -c {c}" for a, b, c in itertools.product(range(3), range(7), range(4))]
    random.Random(0).shuffle(commands)
    expected = [(f"a={a} c={c}", "b", list(range(7))) for a in range(3) for c in range(4)]
    assert sorted(found_in(commands)) == expected


def folded(tmp_path, rows):
    return fold(as_frame(find_run(write_run(tmp_path, rows)).rows())).table


def winners(tmp_path, rows):
    (sweep,) = sweeps_of(folded(tmp_path, rows), ["eager"]).shown
    return [case.winner_text(0.05) for _, case in sweep.points]


def test_a_winner_must_lead_by_more_than_the_noise(tmp_path):
    rows = sweep_rows({"reference": [100] * 5, "mine": [97, 90, 90, 90, 50]})
    mine = [one for one in rows if one["implementation"] == "mine"]
    mine[2]["uncertainty"] = 0.2
    rows += [mine[3] | {"median_us": time_us, "repeat": at + 1} for at, time_us in enumerate((70, 110))]
    mine[4]["implausible"] = True
    tie, noisy = "tie: mine, reference", "within noise: mine, reference"
    assert winners(tmp_path, rows) == [tie, "unconfirmed: mine", noisy, noisy, "only reference"]


@pytest.mark.parametrize(
    ("repeats", "timer", "small_lead"),
    [(1, "host_clock", "unconfirmed: mine"), (3, "host_clock", "mine"), (1, "device_events", "mine")],
)
def test_one_measurement_on_a_cpu_confirms_only_a_large_lead(tmp_path, repeats, timer, small_lead):
    times = {"reference": [100] * 3, "mine": [85, 75, 99]}
    rows = [one for repeat in range(repeats) for one in sweep_rows(times, repeat=repeat, timer=timer)]
    assert winners(tmp_path, rows) == [small_lead, "mine", "tie: mine, reference"]


def test_an_answer_ranks_by_its_paired_speed_up(tmp_path):
    rows = sweep_rows({"reference": [100] * 3})
    for one, ratio in zip(sweep_rows({"llm": [50] * 3}), (0.5, 3.0, None), strict=True):
        rows.append(one | {"speedup": ratio, "own_share": 1.0})
    assert winners(tmp_path, rows) == ["reference", "llm", "only reference"]


def test_the_references_timer_is_the_one_that_ranks(tmp_path):
    rows = sweep_rows({"a": [1] * 3}, timer="device_events") + sweep_rows(
        {"b": [50] * 3, "reference": [100] * 3}
    )
    assert winners(tmp_path, rows) == ["b, of one timer"] * 3


def test_a_long_sweep_keeps_its_ends_and_its_failure(tmp_path):
    rows = sweep_rows({"mine": ["crash" if size == 57 else size for size in range(1, 201)]}, range(1, 201))
    (sweep,) = sweeps_of(folded(tmp_path, rows), ["eager"], most_sizes=10).shown
    sizes = [size for size, _ in sweep.points]
    assert (len(sizes), sizes[0], sizes[-1], sweep.sizes) == (10, 1, 200, 200) and 57 in sizes


def printed_by(capsys, tmp_path, rows):
    print_summary(find_run(write_run(tmp_path, rows)))
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_one_kernel_gets_a_row_for_each_size_unless_the_list_has_counts(tmp_path, capsys):
    lines = printed_by(capsys, tmp_path / "sweep", sweep_rows({"torch": [3, "crash", 1]}))
    assert lines[:5] == ["norm float32 hidden=512", "rows torch", "1 3.00 us", "16 crash", "40 1.00 us"]
    lines = printed_by(capsys, tmp_path / "model", sweep_rows({"torch": [3, 2, 1]}, count=2))
    assert lines[0].startswith("Costliest cases")


def test_many_kernels_still_make_one_row_for_each_size(tmp_path, capsys):
    times = {f"kernel_{number}": [10 * number] * 3 for number in range(1, 9)}
    lines = printed_by(capsys, tmp_path, sweep_rows(times | {"reference": [5, 20, 20], "bad": ["error"] * 3}))
    assert lines[1:4] == [
        "rows reference best other time failed fastest",
        "1 5.00 us kernel_1 10.0 us 0.50x 1 of 10 reference",
        "16 20.0 us kernel_1 10.0 us 2.00x 1 of 10 kernel_1",
    ]


def test_a_filter_does_not_let_a_wrong_kernel_win(tmp_path):
    run = write_run(tmp_path, sweep_rows({"reference": [100] * 3, "cheat": [10, 10, "mismatch"]}))
    output = CliRunner().invoke(app, ["show", str(run), "--match", "rows 16"]).output
    assert "100 us 10.0 us 10.0x only reference" in " ".join(output.split())


def test_a_bug_is_one_cause_and_two_bugs_are_two(tmp_path):
    ends = [
        "at [3, 500]: got 0, expected -1.5e-03; wrong elements: 1,024 of 64,000, all in columns 992 to 999",
        "at [7]: got -0, expected 2; wrong elements: 1 of 9, in row 3",
        "at [0, 1]: got inf, expected 2.5; elements over the RMS limit: 12 of 99, scattered",
    ]
    rows = [
        row(f"case {at}", status="mismatch", message=f"y is wrong {end}", implementation=name)
        for at, end in enumerate(ends)
        for name in ("a", "b")
    ]
    run = find_run(write_run(tmp_path, rows))
    causes = causes_of(fold(as_frame(run.rows())).table, run.manifest).commonest
    assert [(cause.implementations, cause.results) for cause in causes] == [(["a"], 3), (["b"], 3)]
