"""A case that rests on a guess says so, and a call that the line does determine is the one that is timed."""

import pytest
import torch
from typer.testing import CliRunner

import farm
from farm.cli import app
from farm.core.candidate import Candidate
from farm.engine.case_jobs import case_job
from farm.inputs.capture.result import Capture, add_call
from registry import parse_command
from registry.ops.aten.calls import map_recorded
from tests.inputs.test_formats import AITER, CUBLAS, HIPBLAS
from tests.synthetic_runs import row, write_run

LOGGER = "MIOpen(HIP): Command [LogCmd] ./bin/MIOpenDriver"
CONV = "conv -n 2 -c 4 -H 9 -W 9 -k 6"
YAML = "- {{ rocblas_function: rocblas_sgemm, M: 4, N: 4, K: 4, {} }}"
GELU = """aten::gelu "[[4], []]" "['float', '']" "[[1], []]" "['', '']\""""


@pytest.mark.parametrize(
    ("line", "guess"),
    [
        ("gemm -m 8 -k 4", "iree-boo-driver reads this line differently"),
        (f"{CONV} -F 1 $OPTS", "$OPTS"),
        (f"{LOGGER} layernormfp16 -n 2 -c 3 -W 8 -F 1 -m 1", "the last is assumed"),
        (f"{LOGGER} bnorm -n 2 -c 3 --forw 1 -s 1", "swap -s and -r"),
        (f"{LOGGER} {CONV} -t 1", "no direction"),
        (f"{LOGGER} {CONV} -m trans -u 2 -v 2 -F 1", "output padding"),
        (f"{LOGGER} pool --input 2x3x8x8 -F 0", "both are timed"),
        (f"{LOGGER} softmax -n 2 -c 3 -F 1", "bfloat16"),
        ("reducefp16 -C 0", "float32 accumulator"),
        ("hipblaslt-bench --compute_type f16_r", "sums in float32"),
        ("rocblas-bench -f gemm_batched --batch_count 2", "pointers"),
        ("rocblas_sgemm,N,N,4,4,4,0x7f,0x1,4,0x2,4,0,0x3,4,atomics_allowed", "alpha"),
        (CUBLAS.replace("beta=0", "alpha=1 beta=?"), "beta"),
        (f"{HIPBLAS} alpha=0", "alpha"),
        (YAML.format("alpha: 2.0, beta: 0, call_count: 3"), "any alpha"),
        (YAML.format("alpha: 1, call_count: 3"), "beta"),
        (YAML.format("sparse: true"), "sparse"),
        ("GemmTunableOp_float_TN,tn_8_8_8_ld_8_8_8", "alpha and beta"),
        ("[aiter] shape is M:4, N:32, K:32, not found in a8w8_tuned_gemm.csv", "8-bit"),
        ("[aiter] shape is M:4, N:32, K:32 dtype='torch.bfloat16' bpreshuffle=True", "plain layout"),
        (f"{AITER.format(0)}\n{AITER.format(1)} bpreshuffle=True", "plain layout"),
        (CONV, "iree-boo-driver reads this line differently"),
        (GELU, "approximate"),
        (f"command,hits\n{CONV} -F 1,12", "'hits'"),
        (f"command,count,calls\n{CONV} -F 1,3,12", "'calls'"),
    ],
)
def test_a_guess_marks_the_case_and_is_no_part_of_it(read, line, guess):
    workload = read(f"{line}\n")
    assert workload.cases and all(guess in case.guessed for case in workload.cases)
    stated = read("".join(f"{case.command}\n" for case in workload.cases))
    assert [(case.key, case.guessed) for case in stated.cases] == [
        (case.key, None) for case in workload.cases
    ]


@pytest.mark.parametrize(
    "line",
    [
        "gemm -m 8 -k 8 -n 4",
        "# dialect: miopen\ngemm -m 8 -k 4",
        f"{LOGGER} {CONV} -F 1 -t 1",
        f"{LOGGER} bnorm -n 2 -c 3 -I 0 --forw 1 -s 1",
        "rocblas-bench -f gemm -m 200 --lda 3",
        f"{HIPBLAS} alpha=1",
        YAML.format("alpha: 2.0, iters: 3"),
    ],
)
def test_a_line_that_says_everything_has_no_mark(read, line):
    assert [case.guessed for case in read(f"{line}\n").cases] == [None]


def test_every_guessed_line_marks_its_case_though_the_warning_comes_once(read):
    workload = read("MIOpenDriver gemm -m 8 -k 2\ngemm -m 8 -k 4\ngemm -m 8 -k 8\ngemm -m 8 -k 2\n" * 2)
    first, second, square = (case.guessed for case in workload.cases)
    assert (first, square, len(workload.warnings)) == (second, None, 1)
    assert first.count("MIOpenDriver") == 1


@pytest.mark.parametrize(
    ("logged", "called"),
    [
        (f"{LOGGER} conv -c 4 -k 3 -g 2 -m trans -F 2", "conv -c 4 -k 6 -g 2 -m trans -F 2"),
        (f"{LOGGER} bnorm -F 0 -b 1 -r 1", "bnorm -F 0 -b 1 -s 1"),
        (f"{LOGGER} bnorm -F 2 -s 1", "bnorm -F 2 -r 1"),
        (f"miopenConvolutionBackwardWeights: MIOpenDriver {CONV} -t 1", f"{CONV} -F 4"),
        (f"miopenConvolutionForward: MIOpenDriver {CONV} -F 2", f"{CONV} -F 2"),
        ("miopenPoolingForward: MIOpenDriver pool -n 2 -u 2 -v 1", "pool -n 2 -v 2 -u 1 -F 1"),
    ],
)
def test_a_logged_line_gives_the_call_and_not_what_the_driver_would_run(read, logged, called):
    (case,) = read(f"{logged}\n").cases
    assert ((case.signature,), case.guessed) == (parse_command(called), None)


def test_a_capture_carries_its_guesses_and_times_into_the_list(read):
    capture = Capture(device="A GPU")
    add_call(capture, map_recorded("aten::gelu", [[4], []], ["float", ""], [[1], []], ["", ""]), 2, 7.0)
    add_call(capture, map_recorded("aten::relu", [[4]], ["float"], [[1]], [""]), 1, 1.0)
    workload = read(str(capture))
    gelu, relu = workload.cases
    assert gelu.guessed.endswith("it is taken to be none") and relu.guessed is None
    assert workload.inputs[0].traced_us[gelu.key] == 3.5


def test_an_in_place_call_marks_the_functional_case_that_stands_for_it(read):
    x = torch.ones(4)
    (case,) = read(str(farm.capture(x.relu_))).cases
    assert "in-place" in case.guessed


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_what_parse_prints_keeps_its_guesses_when_it_is_read_again(read, form):
    text = f"3\tgemm -m 8 -k 4\n{LOGGER} layernormfp16 -n 2 -c 3 -W 8 -F 1 -m 1\n{CONV} -F 1\n"
    expected = [(case.key, case.count, case.guessed) for case in read(text).cases]
    printed = CliRunner().invoke(app, ["parse", "list.txt", "--format", form]).stdout
    again = read(printed, f"again.{form}")
    assert [(case.key, case.count, case.guessed) for case in again.cases] == expected
    assert [bool(guessed) for *_, guessed in expected] == [True, True, False] and not again.rejected


def test_a_guess_reaches_the_row_and_every_view_of_the_run(read, tmp_path):
    cases = read(f"{CONV} -F 1\n{CONV} -F 2 $OPTS\n").cases
    jobs = [
        case_job(case, position, "eager", candidate=Candidate("eager")) for position, case in enumerate(cases)
    ]
    write_run(
        tmp_path / "run", [row(job.command, 5.0, line=job.line, guessed=job.row()["guessed"]) for job in jobs]
    )
    shown = " ".join(CliRunner().invoke(app, ["show", str(tmp_path / "run")]).stdout.split())
    assert shown.count("guessed: dropped the unexpanded shell variable $OPTS") == 1
    assert "guessed a part of 1 case;" in shown and "list.txt:2: dropped" in shown
    CliRunner().invoke(app, ["report", str(tmp_path / "run"), "-o", "page.html"])
    assert "guessed a part of 1 case<" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("call", "guess"),
    [
        (lambda x: x * 2.5, "it is taken to be 1.5"),
        (lambda x: x[torch.tensor([0, 0, 1])], "which rows were picked"),
        (lambda x: x * x, ""),
        (lambda x: x.sum() + 1, ""),
    ],
)
def test_a_call_whose_values_are_not_recorded_is_marked(call, guess):
    result = farm.capture(call, torch.ones(4, 8), backward=False)
    marks = " ".join(mark for guesses in result.guesses.values() for mark in guesses)
    assert result.commands and guess in marks and bool(marks) == bool(guess)
