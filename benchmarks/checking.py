"""Measures which faults `farm check` finds, and how long that takes.

    python benchmarks/checking.py INPUTS CHECKOUTS

INPUTS holds pairs NAME.txt and NAME.py, whose wrong implementations are named `wrong_...`. Its
`real-bugs/bugs.json` lists bugs of public Triton kernels.
CHECKOUTS has the code before and after each fix, in PLUGIN/parent and PLUGIN/fix.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

MOST_SECONDS = 60


def check(folder, line_file, plugin, implementation, *, lines=None, **variables):
    """Returns the rows of one `farm check`, and its seconds."""
    command = [sys.executable, "-P", "-m", "farm", "check", line_file, "--plugin", plugin, "--device", "cpu"]
    started = time.monotonic()
    done = subprocess.run(
        [*command, "--implementation", implementation, "--format", "json"],
        cwd=folder,
        input=lines,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"farm check could not run {plugin}:\n{done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines()], time.monotonic() - started


def describe(row):
    """Returns a row's status, case and message in one line."""
    return f"{row['status']:9} {row['command']}: {(row['message'] or '').partition(chr(10))[0][:200]}"


def real_bugs(folder, checkouts):
    """Prints the verdict on each bug and each fix, and says whether all are right and in time."""
    bugs, right = json.loads((folder / "bugs.json").read_text()), {"parent": 0, "fix": 0}
    for bug in bugs:
        name = Path(bug["plugin"]).stem
        for side, wanted in (("parent", "mismatch"), ("fix", "ok")):
            (row,), seconds = check(
                *(folder, "-", bug["plugin"], bug["implementation"]),
                lines=bug["list_line"],
                TRITON_INTERPRET="1",
                KERNELS_AT=str(checkouts / name / side / bug["subdir_to_import_from"]),
            )
            right[side] += row["status"] == wanted and seconds < MOST_SECONDS
            print(
                f"{name:14} {side:6} {seconds:5.1f} s {row['checked_cases']} cases {describe(row)}",
                flush=True,
            )
    print(
        f"Of {len(bugs)} bugs, {right['parent']} were found and {right['fix']} fixes passed, within {MOST_SECONDS} s"
    )
    return min(right.values()) == len(bugs)


def wrong_kernels(folder):
    """Prints the verdict on each wrong kernel and on each other one that fails, and says whether all are right."""
    rows = []
    for plugin in sorted(folder.glob("*.py")):
        if plugin.with_suffix(".txt").exists() and "wrong_" in plugin.read_text():
            rows += check(folder, plugin.with_suffix(".txt").name, plugin.name, "all")[0]
    wrong = [
        row for row in rows if row["implementation"].startswith("wrong_") and row["status"] != "unsupported"
    ]
    accused = [row for row in rows if row not in wrong and row["status"] not in ("ok", "unsupported")]
    for row in wrong + accused:
        print(f"{row['implementation']:42} {describe(row)}")
    names = {row["implementation"] for row in wrong}
    found = {
        row["implementation"] for row in wrong if row["status"] != "ok" or "NaN" in (row["message"] or "")
    }
    print(
        f"{len(found)} of {len(names)} wrong kernels were refused or noted, and {len(accused)} other rows failed"
    )
    return found == names and not accused


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="?", help="Without it, the real bugs are left out.")
    arguments = parser.parse_args()
    is_right = wrong_kernels(arguments.inputs)
    if arguments.checkouts:
        is_right &= real_bugs(arguments.inputs / "real-bugs", arguments.checkouts.resolve())
    sys.exit(not is_right)
