"""Runs `farm check` on Liger's kernels under Triton's interpreter, to see whether it accuses a right kernel."""

import argparse
import json
import re
import tempfile
from pathlib import Path

from harness import ROOT, Figures, farm, listed

PLUGIN = ROOT / "benchmarks" / "plugins" / "liger_problems.py"
PROBLEMS = re.findall(r"^def (liger_\w+)", PLUGIN.read_text(), re.MULTILINE)


def main() -> None:
    """Checks each problem, and prints every row that is not a plain pass."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of linkedin/Liger-Kernel")
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=PROBLEMS, metavar="PROBLEM")
    parser.add_argument("--dtype", choices=("float32", "float16"), default="float32")
    options = parser.parse_args()
    source = options.checkout.resolve() / "src"
    if not (source / "liger_kernel").is_dir():
        parser.error(f"{source} has no liger_kernel")
    with tempfile.TemporaryDirectory() as scratch, Figures() as figures:
        file = listed(Path(scratch), [f"{name} --dtype {options.dtype}" for name in options.only])
        flags = ("--plugin", PLUGIN, "--implementation", "liger", "--device", "cpu", "--format", "json")
        variables = {"TRITON_INTERPRET": "1", "LIGER_SOURCE": str(source)}
        seconds, output = farm("check", file, *flags, cwd=Path(scratch), allowed=(0, 1), **variables)
        rows = json.loads(output)
        for row in rows:
            if row["status"] != "ok" or row["message"]:
                print(f"  {row['status']}: {row['command']}: {row['message']}")
        figures.at_least("kernels checked", len(rows), len(options.only))
        figures.note("sizes and layouts checked", sum(row["checked_cases"] or 0 for row in rows))
        figures.note("time", seconds, " s")
        figures.note("kernels refused", sum(row["status"] != "ok" for row in rows))


if __name__ == "__main__":
    main()
