"""This module runs farm for the steps of `gpu.py`, and judges the rows."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pandas
from harness import ROOT, Figures, command, environment

sys.path.insert(0, str(ROOT))

from farm import load
from farm.core.status import FAILURES

HANG_SECONDS = 1200
"""A cold machine compiles for minutes, so only a command that takes longer than this counts as hanging."""


class Runner:
    """It runs farm on one GPU, in a scratch folder."""

    def __init__(self, folder: Path, figures: Figures, *, is_rehearsal: bool, is_warm: bool) -> None:
        self.folder, self.figures = folder, figures
        self.is_rehearsal, self.is_warm = is_rehearsal, is_warm

    def hold_if_warm(self, name: str, value: float, most: float, unit: str) -> None:
        """Reports a figure that depends on times. It has a target only on a real GPU with warm caches."""
        if self.is_warm and not self.is_rehearsal:
            self.figures.at_most(name, value, most, unit)
        else:
            self.figures.note(name, value, unit)

    def write(self, name: str, template: str, sizes: tuple[int, ...], rehearsed: tuple[int, ...]) -> Path:
        """Writes a file from a template, with the sizes for a real GPU or those for a rehearsal."""
        (file := self.folder / name).write_text(template.format(*(rehearsed if self.is_rehearsal else sizes)))
        return file

    def write_list(self, template: str, sizes: tuple[int, ...], rehearsed: tuple[int, ...]) -> Path:
        """Writes a command list from a template."""
        return self.write("list.txt", "# dialect: miopen\n" + template, sizes, rehearsed)

    def run(self, name: str, *arguments: object, stop_after: float | None = None) -> pandas.DataFrame:
        """Runs a command to its end and returns its rows.

        With `stop_after`, the command is stopped after that many seconds, but not before it has a row.
        """
        options = ("--name", name, "--device", "gpu", "--workers", 1)
        location, started = self.folder / "results" / name, time.perf_counter()
        with subprocess.Popen(
            command(*arguments, *options), cwd=self.folder, env=environment(), stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                seconds = time.perf_counter() - started
                if seconds > HANG_SECONDS:
                    process.terminate()
                    raise TimeoutError(f"{name} did not end in {HANG_SECONDS} s")
                if stop_after and seconds > stop_after and location.exists() and len(load(location)):
                    process.terminate()
                    process.wait()
                    return load(location)
                time.sleep(0.05)
        if process.returncode not in (0, 1):
            raise RuntimeError(f"{name} exited with {process.returncode}")
        return load(location)

    def run_all(self, name: str, *arguments: object) -> pandas.DataFrame:
        """Runs cases that must all get a row, and of which none may fail."""
        rows = self.run(name, "run", *arguments)
        self.figures.at_least(f"{name}: cases done", len(rows), self.read_manifest(name)["planned"])
        self.judge_failures(name, rows)
        return rows

    def judge_failures(self, name: str, rows: pandas.DataFrame) -> None:
        """No row may have failed. Some must have passed, since `unsupported` rows alone would show nothing."""
        for row in rows[rows.status != "ok"].itertuples():
            print(f"{row.status}: {row.command}\n    {row.message.splitlines()[0]}")
        self.figures.at_least(f"{name}: rows that passed", (rows.status == "ok").sum(), 1)
        self.figures.at_most(f"{name}: rows that failed", rows.status.isin(FAILURES).sum(), 0)

    def read_manifest(self, name: str) -> dict:
        """Reads a run's `run.json`."""
        return json.loads((self.folder / "results" / name / "run.json").read_text())
