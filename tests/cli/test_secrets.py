"""Plants secrets wherever a user can give one, and searches all that farm prints and stores for them."""

import base64
import gzip
import json
import re
import subprocess

import pyarrow.parquet as pq
import pytest

from tests.command_line import farm

MARK = "planted"
# The builder echoes each secret without its name, as a library does that was refused by a server.
KERNEL = """
import os
from registry import implementation

@implementation("gemm", name="echoing")
def build(signature, target):
    if "NEW_SIDE" in os.environ:
        raise RuntimeError(f"401 for {os.environ['HF_TOKEN']} and {os.environ['WANDB_API_KEY']}")
    return lambda a, b: a @ b
"""
ENVIRONMENT = {"WANDB_API_KEY": f"{MARK}-1", "TRITON_CACHE_TOKEN": f"{MARK}-2"}


def text_of(file):
    """Returns all that a file holds, also what is compressed in it."""
    if file.suffix == ".parquet":
        table = pq.read_table(file)
        return f"{table.to_pylist()} {table.schema.metadata}"
    text = file.read_text(errors="replace")
    packed = re.findall(r"H4sI[A-Za-z0-9+/=]+", text) if file.suffix == ".html" else []
    return text + "".join(gzip.decompress(base64.b64decode(data)).decode(errors="replace") for data in packed)


@pytest.mark.slow
def test_no_secret_is_printed_or_stored(tmp_path):
    (repository := tmp_path / "repository").mkdir()
    (repository / "kernel.py").write_text(KERNEL)
    (repository / "cases.txt").write_text(f"gemm -m 8 -n 8 -k 8\ngemm -m API_TOKEN={MARK}-3\n")
    git = "git init -q && git add kernel.py && git -c user.name=a -c user.email=a@b commit -qm first"
    subprocess.run(git, shell=True, cwd=repository, check=True)
    stored = tmp_path / "stored"

    def night(token, *more, expect):
        return farm(
            *("nightly", "cases.txt", "--plugin", "kernel.py", "--implementation", "echoing"),
            *("--base", "rev=HEAD", "--base", f"env.HF_TOKEN={MARK}-4", "--base", "env.THREADS=2"),
            *("--new", "env.NEW_SIDE=1", "--new", f"env.HF_TOKEN={token}", "--max-pairs", 2, "--workers", 1),
            *("--build", f"PIP_PASSWORD={MARK}-6; echo $PIP_PASSWORD $HF_TOKEN https://me:{MARK}-7@host"),
            *("--results", f"file://{stored}/results?sig={MARK}-8", "--name", "r"),
            *("--cache", stored / "cache"),
            *("-o", stored / "out", *more),
            cwd=repository,
            env=ENVIRONMENT,
            expect=expect,
        )

    runs = [night(f"{MARK}-5", expect=1)]
    (stored / "results/r/report.html").unlink()  # Without its report, a night counts as interrupted.
    runs.append(refused := night(f"{MARK}-other", "--resume", expect=2))
    runs.append(night(f"{MARK}-5", "--resume", "--format", "json", expect=1))
    runs.append(shown := farm("show", stored / "results/r", "--format", "json", cwd=repository))
    runs.append(farm("run", "-", "--seed", f"https://me:{MARK}-9@host", cwd=repository, expect=2))

    texts = {str(file): text_of(file) for file in stored.rglob("*") if file.is_file()}
    assert {"build.log", "run.json", "000001.parquet", "junit.xml"} <= {name.split("/")[-1] for name in texts}
    texts |= {f"output {number}": run.stdout + run.stderr for number, run in enumerate(runs)}
    assert [name for name, text in texts.items() if MARK in text] == []
    assert "cannot resume" in refused.stderr and "--new was" in refused.stderr
    messages = [json.loads(line)["message"] or "" for line in shown.stdout.splitlines()]
    assert any("401 for {secret:HF_TOKEN:" in message for message in messages)
    summary = (stored / "out/summary.md").read_text()
    assert '--base env.HF_TOKEN="$HF_TOKEN" --base env.THREADS=2' in summary and '"$HF_TOKEN_2"' in summary
