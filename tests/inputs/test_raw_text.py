"""Commands in the forms that logs, shells, chat tools and spreadsheets give them."""

import csv
import io
import json
import shlex

import pytest

from registry import parse_command

A = "conv -n 2 -c 4 -H 9 -W 8 -k 6 -F 1"
B = "poolfp16 --input 2x3x8x6,144x1x18x3 -m avg -F 1"
REDUCE = "reduce -D 4,5,6 -R 0,2"
BLAS = "rocblas-bench -f gemm -r f32_r -m 8 -n 4 -k 2 --lda 8 --ldb 2 --ldc 8"
LISTS = ["[[8, 4], [4, 2]]", "['float', 'float']", "[[4, 1], [2, 1]]", "['', '']"]
MM = "aten::mm " + " ".join(f'"{each}"' for each in LISTS)
LOGGER = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver"


def as_csv(*rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def keys(*commands):
    return [signature.key for command in commands for signature in parse_command(command)]


@pytest.mark.parametrize(
    "text",
    [
        f"2025-03-01 12:00:01,123 - INFO - [rank3]: {LOGGER} {A} -t 1",
        f"#12 0.431 {LOGGER} {A}",
        f"\x1b[36m(Worker pid=7)\x1b[0m {LOGGER} {A}\x1b[0m",
        f"epoch 1:  3%|\u2588  | 3/90 [00:01<00:29]\r{LOGGER} {A}",
        json.dumps({"log": f"{LOGGER} {A}\n", "stream": "stderr"}),
        f"nets/a.txt:12:{A}",
        f"dev@box:~/b$ X=1 Y='a b' /opt/rocm/bin/MIOpenDriver {A} > out.log 2>&1 &",
        f"[root@box ~]# srun -N 1 -n 1 rocprof --stats ./MIOpenDriver {A} | grep -e Elapsed -A 2",
        f"${{BIN}}MIOpenDriver {A}",
        f'"$DRIVER" {A}',
        f'docker exec box bash -c "MIOpenDriver {A}"',
        f'PS C:\\> & "C:\\Program Files\\ROCm\\MIOpenDriver.exe" {A}',
        f"'/opt/my rocm/MIOpenDriver' {A}",
        "conv -n 2 -c 4 2>/dev/null -H 9 -W 8 -k 6 -F 1",
        "conv -n '2' -c \"4\" -H=9 -W8 --out_channels=6 -F 1.",
        f"{A} '-#' 1 -\\$ 0 -@ 3  # it's slow with -n 64",
        "X=1 \\\n> MIOpenDriver conv -n 2 -c 4 \\  \r\n>  -H 9 -W 8\\\n -k 6 -F 1",
        "MIOpenDriver.exe conv -n 2 -c 4 ^\n -H 9 -W 8 `\n>> -k 6 -F 1",
        f"C:\\rocm\\\n# see below \\\n{A}",
        f"> - [ ] **`{A}`** (slow)",
        f"3) <code>{A}</code>",
        f"I ran `MIOpenDriver {A}`, and -V 0 did not help.",
        f"{A}, which is slow",
        f"{A} 0.412 ms",
        f"{A} -> 0.412",
        f"{A}\t0.412\tok",
        f"{A},0.412,7",
        f"stem,{A},7.5",
        f"  '{A}',",
        A.replace(" ", "\t"),
        A.replace(" ", "\u00a0").replace("-", "\u2013"),
        "\ufeff\u200bconv \u2014batchsize 2 \u2013in_channels \u201c4\u201d \u2212H 9 -W 8 -k 6 -F 1",
        f"iree-boo-driver --backend torch --iter 5 {A} --csv=out.csv --verbose --numerics-atol 1e-3",
        f'iree-boo-driver "{A}"',
        f"# dialect: boo\n{A} --gpu-id 1",
    ],
)
def test_text_around_a_command_changes_nothing(read, text):
    workload = read(text)
    assert [(case.key, case.count) for case in workload.cases] == [(keys(A)[0], 1)]
    assert (workload.rejected, workload.warnings) == ([], [])


@pytest.mark.parametrize("command", [B, REDUCE, BLAS, MM], ids=lambda command: command.split()[0])
@pytest.mark.parametrize(
    ("name", "dress"),
    [
        ("a.txt", lambda command: f"12:00:01 [rank0] {command}  # note"),
        ("a.txt", lambda command: f"$ {shlex.join(shlex.split(command))} | tee log"),
        ("a.txt", lambda command: f"| 1 | `{command}` | 3.5 |"),
        ("a.txt", lambda command: command.replace('"', "\u201d").replace("'", "\u2019")),
        ("a.txt", lambda command: json.dumps({"command": command, "us": 3.5})),
        ("a.tsv", lambda command: "\t".join(shlex.split(command))),
        ("a.tsv", lambda command: as_csv(["stem", command, 3.5], delimiter="\t")),
        ("a.csv", lambda command: as_csv(["stem", command, 3.5])),
        ("a.csv", lambda command: as_csv([command, 3], quoting=csv.QUOTE_ALL, delimiter=";")),
        ("a.txt", lambda command: as_csv(["arguments", "calls"], [command, 1])),
        ("a.csv", lambda command: f"command\n{command}"),
    ],
)
def test_every_kind_of_command_survives_every_wrapping(read, command, name, dress):
    workload = read(dress(command), name, dialect="miopen")
    assert ([case.key for case in workload.cases], workload.rejected) == (keys(command), [])


@pytest.mark.parametrize(
    "text",
    [
        f"{A}; {B}",
        f"MIOpenDriver {A} && MIOpenDriver {B}",
        f"`{A}` is slower than `{B}`",
        f"{A}\t{B}",
        f"{A} -t 1,{B}",
        f'["{A}", "{B}"]',
        f"old command,new command\n{as_csv([A, B])}",
    ],
)
def test_several_commands_on_a_line(read, text):
    workload = read(text)
    assert ([case.key for case in workload.cases], workload.rejected) == (keys(A, B), [])


@pytest.mark.parametrize("program", ["./", "/opt/rocm/bin/", "srun -n 1 ", "ROCBLAS_LAYER=2 ../x/"])
def test_a_program_that_is_its_own_command_name(read, program):
    assert [case.key for case in read(program + BLAS).cases] == keys(BLAS)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"     12 {LOGGER} {A}", 12),
        (f"  12 {LOGGER} {A}", 12),
        (f"     12 40213 MIOpen(HIP)   0.412: Command [LogCmdConvolution] MIOpenDriver {A}", 12),
        (f"12 ./bin/MIOpenDriver {A}", 12),
        (f"12 {A}", 12),
        (f"25\t{A}", 25),
        (f"1,200\t{A}", 1200),
        (f"25,{A}", 25),
        (f'"25";"{A}"', 25),
        (f"3\t{A}\n4\t{A}\n{A}", 8),
        (f"command,Count,us\n{A},7,3.5", 7),
        (f'id;command;calls\n3;{A};"1,200"', 1200),
        (f"| # | command | count |\n|--|--|--|\n| 3 | {A} | 9 |", 9),
        (f"command;count\n{A};1 200", 1200),
        (f"id\tcommand\n3\t{A}", 1),
        (f"#\tcommand\n3\t{A}", 1),
        (f",command\n0,{A}", 1),
        (f"40213 {LOGGER} {A}", 1),
        (f"40213 MIOpen(HIP)   0.412: Command [LogCmdConvolution] MIOpenDriver {A}", 1),
        (f"25 Mar 12:00:01 box MIOpenDriver {A}", 1),
        (f"3: {LOGGER} {A}", 1),
        (f"3. {A}", 1),
        (f"     3\t{A}", 1),
        (f"  501  MIOpenDriver {A}", 1),
    ],
)
def test_counts_are_told_from_other_numbers(read, text, count):
    workload = read(text)
    assert ([(case.key, case.count) for case in workload.cases], workload.rejected) == (
        [(*keys(A), count)],
        [],
    )


@pytest.mark.parametrize("ending", [" ${OPTS}", "${OPTS}", " $OPTS -t 1", ' "$@"', " %OPTS%", " $(cat opts)"])
def test_an_unexpanded_variable_is_dropped_with_one_warning(read, ending):
    workload = read(f"\n{A}{ending}\n{A} -V 0{ending}")
    assert [(case.key, case.count) for case in workload.cases] == [(*keys(A), 2)]
    (warning,) = workload.warnings
    assert warning.startswith("list.txt:2: dropped the unexpanded shell variable")


@pytest.mark.parametrize(
    "text",
    [
        "14 conv layers found, pool size 3",
        f"  # {A}",
        "$ MIOpenDriver --version",
        "$ MIOpenDriver conv --help",
        "I built MIOpenDriver with -O3, and MIOpenDriver crashed",
        "iree-boo-driver --commands-file list.txt --csv out.csv",
        "$ python train.py --model conv --lr 0.1",
        "$ python train.py --op conv -n 4",
        "$ cat -n log.txt | head -n 5",
        "$ make -j 8",
        "srun -N 1 -n 8 -c 4 python train.py",
        "-rw-r--r-- 1 dev dev 12 Mar 1 conv",
        "-- Configuring done",
        "aten::mm   12.5%   3.1ms   [[8, 4], [4, 2]]",
        "Could not run 'aten::mm' with arguments from the 'Meta' backend",
        "MIOpen(HIP): Info2 [Find] conv - 0.4 ms",
    ],
)
def test_unrelated_lines_are_skipped_and_counted(read, text):
    workload = read(text)
    assert (workload.cases, workload.rejected, workload.inputs[0].skipped) == ([], [], 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cnov -n 2", "did you mean conv?"),
        ("Conv -n 2", "did you mean conv?"),
        ("MIOpenDriver convbf16 -n 2", "did you mean convbfp16?"),
        ("MIOpenDriver cnov", "did you mean conv?"),
        ("MIOpenDriver ??? -M 0 -n 2", "unknown command ???"),
        ("blur -n 2 -c 3 -H 4 -W 5", "unknown command blur"),
        (MM.replace("aten", "atn"), "did you mean aten::mm?"),
        ("conv --in_chanels 2", "did you mean --in_channels?"),
        ("conv -n x", "-n 'x': expected a whole number"),
        ("conv -n 1,024", "expected a whole number"),
        ("conv -n 2 -H 9 9", "expected a flag but found '9'"),
        ("conv n 2 -c 3", "expected a flag after conv"),
        ("conv -c 4 -g 3", "does not divide"),
        ("conv -H 2 -y 5", "the output would be empty"),
        ("conv -n 2 -c", "-c has no value"),
        ("conv -n 2 \\", "cut short"),
        ('conv -n 2 -I "NHWC -c 3', "quote is never closed"),
        ("conv -n $N -c 3", "replace the shell variable"),
        ("conv -n 1${ZEROS} -c 3", "replace the shell variable"),
        ("MIOpenDriver conv${TYPE} -n 2", "unknown command"),
        ("conv -n 2 (was 4) -c 3", "interrupted"),
        ("conv -n 2, -c 3", "interrupted"),
        ("conv -n 2*4", "interrupted"),
        ("conv -n 1'024", "interrupted"),
        ("iree-boo-driver layernorm -X 2x3x4x8 -t f16", "Fusilli"),
        ("iree-boo-driver conv --csv -n 2", "--csv has no value"),
        (f"{MM}\\\\\\", "cut short"),
        ("conv -n 2; -c 3", "interrupted"),
        ("reduce -D 4,5,6 -R 0, 2", "interrupted"),
        ("conv,-n,2,-c,3", "cannot tell where"),
        ('["MIOpenDriver", "conv", "-n", "2"]', "cannot tell where"),
        ("-n 2 -c 3", "no command name"),
        ("-F 1", "no command name"),
        ("MIOpenDriver -n 2 -c 3", "no command name"),
        ("MIOpenDriver rnnfp16 -n 4", "known MIOpenDriver command, but is not supported"),
        ("ctc -k 4 -n 2", "known MIOpenDriver command, but is not supported"),
        ("MIOpenDriver convfp64 -n 4", "use one of conv,"),
        ("--device 0 --iter 2 conv -F 1 -n 16", "Fusilli"),
        ("conv --bf16 -F 1 -n 16", "Fusilli"),
        ("matmul -M 16 -N 32 -K 64", "Fusilli"),
        ("layernorm -X 2x3x4x8 -F 1 -t f16", "Fusilli"),
        ("convfp16 -F 1 -f GKC01 -I NGC01 -O NGK01 -n 2", "rocMLIR"),
        ("-t f16 -transA false -g 1 -m 8 -n 8 -k 8", "rocMLIR"),
        ("conv --batch 2 -F 1", "iree-boo-driver would accept"),
        ("# dialect: bo", "did you mean boo?"),
        (f"0\t{A}", "the count '0'"),
        (f"99999999999\t{A}", "the count"),
        ("conv -n 4000000000 -c 4000000000", "over 2^48 elements"),
        ("conv -n 90000 -c 9000000 -k 9000000 -H 9 -W 9 -y 1 -x 1", "over 2^63 operations"),
        ("reduce -R 0 -D " + ",".join("1" * 17), "16"),
        (";".join(["conv -n x"] + [A] * 100), "commands on one line"),
    ],
)
def test_what_looks_like_a_command_is_reported_and_never_guessed_at(read, text, cause):
    workload = read(f"{B}\n{text}")
    assert [case.key for case in workload.cases] == keys(B)
    (rejection,) = workload.rejected
    assert str(rejection).startswith("list.txt:2: ")
    assert cause in rejection.cause


def test_rows_of_a_csv_may_be_short_but_not_long(read):
    workload = read(f"command,count,us\n{A},7\n{A},1,2.5,,\n{REDUCE},1,2.5\n{A},1.200,2", "a.csv")
    assert [(case.key, case.count) for case in workload.cases] == [(*keys(A), 8)]
    assert ["quote cells" in r.cause or "'1.200'" in r.cause for r in workload.rejected] == [True, True]
