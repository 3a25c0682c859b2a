"""What the commands answer without starting a worker."""

import csv
import io
import shutil

import pytest

from tests.command_line import ROOT, farm, json_lines

pytestmark = pytest.mark.slow

STORED = ROOT / "tests/fixtures/results-v1/finished"
CONV = "MIOpenDriver conv -n 8 -c 4 -H 8 -W 8 -k 6 -y 3 -x 3"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run absent.txt", "absent.txt"),
        ("run empty.txt", "nothing to run"),
        ("run list.txt --backend inducter", "did you mean inductor"),
        ("run list.txt --implementation torhc", "did you mean torch"),
        ("run list.txt --device gpus", "did you mean gpu"),
        ("run list.txt --workers 0", "--workers must be at least 1"),
        ("run list.txt --config absent.toml", "cannot read the config file"),
        ("run list.txt --plugin broken.py", "broken.py:2 failed to load: ZeroDivisionError"),
        ("run list.txt --results list.txt/inside", "cannot "),
        ("run list.txt --name a/b", "plain folder name"),
        ("run list.txt --resume", "no run to resume"),
        ("run list.txt --min-time 3", "--min-time 3 is above --max-time 0.25"),
        ("run tuning.json", "tuning.json is a tuning database; pass it as --tuning-db"),
        ("run trace.json", "farm capture turns it into"),
        ("run stored", "stored is a run, not a command list"),
        ("show tuning.json", "tuning.json is not a run"),
        ("report stored -o stored/results.parquet", "exists and is not a report"),
        ("compare stored stored --min-effect 5", "--min-effect must be at most 0.9"),
        ("show absent", "no run named absent"),
    ],
)
def test_what_cannot_run_exits_with_2_and_names_the_cause(tmp_path, arguments, cause):
    (tmp_path / "list.txt").write_text(CONV)
    (tmp_path / "empty.txt").write_text("# nothing\n")
    (tmp_path / "broken.py").write_text("import math\n1 / 0\n")
    (tmp_path / "tuning.json").write_text(f'{{"format": "farm tuning database", "command": "{CONV}"}}')
    (tmp_path / "trace.json").write_text('{"schemaVersion": 1, "traceEvents": []}')
    shutil.copytree(STORED, tmp_path / "stored")
    done = farm(*arguments.split(), cwd=tmp_path, expect=2)
    assert cause in done.stderr and not done.stdout
    assert not list(tmp_path.glob("results/*"))


def test_parse_gives_the_same_rows_as_json_and_as_csv(tmp_path):
    def parsed(form):
        text = f"{CONV}\n{CONV} -F 1\nconv -n x\n"
        return farm("parse", "-", "--max-batch", 2, "--format", form, stdin=text, cwd=tmp_path, expect=1)

    rows = json_lines(parsed("json").stdout)
    assert [(row["direction"], row["count"], row["output_shape"]) for row in rows] == [
        ("fwd", 2, [2, 6, 6, 6]),
        ("bwd", 1, [2, 4, 8, 8]),
        ("wrw", 1, [6, 4, 3, 3]),
    ]
    done = parsed("csv")
    assert [(row["key"], row["command"]) for row in csv.DictReader(io.StringIO(done.stdout))] == [
        (row["key"], row["command"]) for row in rows
    ]
    assert ":3: " in done.stderr


def test_a_filter_that_matches_nothing_says_what_there_is(tmp_path):
    done = farm("show", STORED, "--op", "conv2d", "--format", "json", cwd=tmp_path)
    assert not done.stdout and "no row has op conv2d; there are: conv, gemm" in done.stderr


def test_ops_lists_a_plugins_implementation(tmp_path):
    assert "faulty" not in farm("ops", cwd=tmp_path).stdout
    assert "faulty" in farm("ops", "--plugin", ROOT / "tests/plugins/faults.py", cwd=tmp_path).stdout


def test_every_shipped_workload_parses(tmp_path):
    done = farm("parse", *ROOT.glob("workloads/**/*.txt"), "--format", "json", cwd=tmp_path)
    assert {"conv", "gemm", "layernorm", "batchnorm"} <= {row["op"] for row in json_lines(done.stdout)}
    assert "warning" not in done.stderr


def test_a_plugin_is_finalized_on_exit(tmp_path):
    """An extension that is not, such as Triton's, prints a page of leaks."""
    (tmp_path / "plugin.py").write_text(
        "import os, torch\n"
        "class Held:\n"
        "    def __del__(self, write=os.write):\n"
        "        write(2, b'finalized')\n"
        "held = Held()\n"
    )
    assert "finalized" in farm("parse", "-", "--plugin", "plugin.py", stdin=CONV, cwd=tmp_path).stderr
