"""Whole files in the forms in which lists are published and pasted. `benchmarks/corpus.py` runs real ones."""

import pytest

CONV = "-n 6 -c 24 -H 30 -W 30 -k 40 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -l 1 -j 1"
FORWARD = f"convfp16 {CONV} -m conv -g 1 -F 1 -t 1"
WEIGHTS = f"convbfp16 {CONV} -m conv -g 1 -F 4 -t 1"
VOLUME = (
    "conv -n 2 -c 8 --in_d 10 -H 12 -W 12 -k 16 --fil_d 3 -y 3 -x 3 --pad_d 0 -p 1 -q 1 --conv_stride_d 1 "
    "-u 1 -v 1 --dilation_d 1 -l 1 -j 1 --spatial_dim 3 -m conv -g 1 -F 1 -t 1"
)
CONTINUED = VOLUME.replace(" -k ", " \\\n    -k ")
LOGGER = "MIOpen(HIP): Command [LogCmdConvolution]"


@pytest.mark.parametrize(
    ("command", "dialect", "expected"),
    [
        (FORWARD, "miopen", [("conv", "fwd", "float16", (6, 40, 15, 15))]),
        (VOLUME, "miopen", [("conv", "fwd", "float32", (2, 16, 8, 12, 12))]),
        (
            f"conv {CONV} -g 4 -F 0",
            "miopen",
            [
                ("conv", "fwd", "float32", (6, 40, 15, 15)),
                ("conv", "bwd", "float32", (6, 24, 30, 30)),
                ("conv", "wrw", "float32", (40, 6, 3, 3)),
            ],
        ),
        (f"conv {CONV} -m trans -F 1", "miopen", [("conv", "fwd", "float32", (6, 40, 59, 59))]),
        (
            f"convbfp16 {CONV} -F 2 --in_layout NHWC --fil_layout NHWC --out_layout NHWC",
            "boo",
            [("conv", "bwd", "bfloat16", (6, 24, 30, 30))],
        ),
        (
            "bnormfp16 -n 6 -c 24 -H 9 -W 9 -m 1 --forw 1 -b 0 -s 1 -r 1",
            "miopen",
            [("batchnorm", "fwd", "float16", (6, 24, 9, 9))],
        ),
        (
            "pool -M 0 --input 6x24x30x30,21600x900x30x1 -y 3 -x 3 -p 1 -q 1 -v 2 -u 2 -m max -F 1 -t 1",
            "miopen",
            [("pool", "fwd", "float32", (6, 24, 15, 15))],
        ),
    ],
)
def test_a_command_gives_the_cases_that_its_sizes_imply(read, command, dialect, expected):
    workload = read(f"./bin/MIOpenDriver {command}", dialect=dialect)
    signatures = [case.signature for case in workload.cases]
    assert [(found.op, found.direction, found.dtype, found.output_shape) for found in signatures] == expected
    assert workload.rejected == []


PASTED = {
    "program log": (
        f"epoch 1 begins\n{LOGGER} ./bin/MIOpenDriver {FORWARD}\nloss 0.25\n"
        f"{LOGGER} ./bin/MIOpenDriver {WEIGHTS}\n{LOGGER} ./bin/MIOpenDriver {VOLUME}\n"
    ),
    "markdown": (
        f"These are slow:\n\n```\nMIOpenDriver {FORWARD}\n```\n\n"
        f"- `MIOpenDriver {WEIGHTS}`\n\n> MIOpenDriver {VOLUME}\n"
    ),
    "shell session": (
        f"me@node:~/build$ ./bin/MIOpenDriver {FORWARD}\nForward Convolution Verifies OK\n"
        f"$ MIOPEN_FIND_MODE=1 /opt/rocm/bin/MIOpenDriver {WEIGHTS} 2>&1 | tee out.log\n"
        f"$ MIOpenDriver {CONTINUED}\n"
    ),
    "windows": "".join(f".\\MIOpenDriver.exe {command}\r\n" for command in (FORWARD, WEIGHTS, VOLUME)),
    "spreadsheet": "arguments,time (us)\n"
    + "".join(f"{command},12.5\n" for command in (FORWARD, WEIGHTS, VOLUME)),
}


@pytest.mark.parametrize("form", PASTED)
def test_pasted_text_gives_the_cases_of_the_clean_list(read, form):
    clean, pasted = read("\n".join((FORWARD, WEIGHTS, VOLUME))), read(PASTED[form])
    assert len(clean.cases) == 3
    assert [case.key for case in pasted.cases] == [case.key for case in clean.cases]
    assert pasted.rejected == []


def test_every_line_of_a_list_parses_but_the_broken_ones(read):
    lines = [
        "# A model, with two damaged lines",
        f"./bin/MIOpenDriver {FORWARD}",
        "",
        f"./bin/MIOpenDriver conv {CONV} -g 7",
        f"./bin/MIOpenDriver {WEIGHTS}",
        f"./bin/MIOpenDriver conv {CONV} -F",
        f"./bin/MIOpenDriver {FORWARD}",
    ]
    workload = read("\n".join(lines))
    assert [rejection.line for rejection in workload.rejected] == [4, 6]
    assert [(case.line, case.count) for case in workload.cases] == [(2, 2), (5, 1)]
    assert workload.inputs[0].commands == 3


ROCBLAS_SCRIPT = """\
#!/bin/bash
./rocblas-bench -f gemm -r s --transposeA N --transposeB T -m 48 -n 20 -k 36 --lda 48 --ldb 20 --beta 0 --ldc 48
./rocblas-bench -f gemm -r h --transposeA N --transposeB N -m 48 -n 20 -k 36 --lda 48 --ldb 36 --ldc 20
./rocblas-bench -f gemm -r d --transposeA T --transposeB N -m 48 -n 20 -k 36 --lda 20 --ldb 36 --ldc 48
./rocblas-bench -f gemm_strided_batched -r f32_r -m 48 -n 20 -k 36 --lda 48 --ldb 20 --ldc 48 --batch_count 3
./rocblas-bench -f gemm_ex -m 48 -n 24 -k 36 --a_type f16_r --b_type f16_r --c_type f16_r --d_type f16_r \\
    --compute_type f32_r --lda 48 --ldb 36 --ldc 48 --ldd 48 --algo 0 --solution_index 0 --flags 0
"""


def test_a_rocblas_script_parses_and_warns_of_leading_dimensions_that_the_client_would_raise(read):
    workload = read(ROCBLAS_SCRIPT)
    assert ([case.line for case in workload.cases], workload.rejected) == ([2, 3, 4, 5, 6], [])
    warned = "\n".join(workload.warnings)
    assert warned.count("is too small") == 3
    for line, name in ((3, "ldc"), (4, "lda"), (5, "ldb")):
        assert f":{line}: {name} is too small" in warned
