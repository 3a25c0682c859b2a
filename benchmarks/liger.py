"""Runs `farm check` on Liger's kernels under Triton's interpreter, to see whether it accuses a right kernel."""

import argparse
import json
import re
import tempfile
from pathlib import Path

from harness import ROOT, Figures, farm, listed

PLUGIN = ROOT / "benchmarks" / "plugins" / "liger_problems.py"
PROBLEMS = re.findall(r"^def (liger_\w+)", PLUGIN.read_text(), re.MULTILINE)
# These kernels are truly wrong. A message must have the words given here.
# GroupNorm takes the variance as E[x^2] - E[x]^2 in float32. On `randn(2, 6, 1025) + 1000` in 2 groups, its worst error
# against float64 is 0.25, and PyTorch's is 6e-5. The others multiply `tl.program_id(0)` by the row stride in 32 bits.
# With 22,369,623 rows of 96, the last row starts at 2,147,483,712, which is over 2^31 - 1.
KNOWN_FAULTS = {
    "liger_rms_norm": "32-bit offset",
    "liger_softmax": "32-bit offset",
    "liger_sparsemax": "32-bit offset",
    "liger_group_norm": "large mean",
}


def is_known_fault(row: dict) -> bool:
    """Says whether the row reports the fault that its kernel is known to have."""
    words = KNOWN_FAULTS.get(row["command"].split()[0])
    return words is not None and words in row["message"]


def main() -> None:
    """Checks each problem, and prints every row that does not pass."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of linkedin/Liger-Kernel")
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=PROBLEMS, metavar="PROBLEM")
    options = parser.parse_args()
    source = options.checkout.resolve() / "src"
    if not (source / "liger_kernel").is_dir():
        parser.error(f"{source} has no liger_kernel")
    with tempfile.TemporaryDirectory() as scratch, Figures() as figures:
        file = listed(Path(scratch), options.only)
        flags = ("--plugin", PLUGIN, "--implementation", "liger", "--device", "cpu", "--format", "json")
        variables = {"TRITON_INTERPRET": "1", "LIGER_SOURCE": str(source)}
        seconds, output = farm("check", file, *flags, cwd=Path(scratch), allowed=(0, 1), **variables)
        rows = [json.loads(line) for line in output.splitlines()]
        refused = [row for row in rows if row["status"] != "ok"]
        for row in refused:
            print(f"  {row['status']}: {row['command']}: {row['message']}")
        figures.at_least("kernels checked", len(rows), len(options.only))
        figures.note("sizes and layouts checked", sum(row["checked_cases"] or 0 for row in rows))
        figures.note("time", seconds, " s")
        figures.note("refused for a known fault", known := sum(map(is_known_fault, refused)))
        figures.at_most("refused for another reason", len(refused) - known, 0)


if __name__ == "__main__":
    main()
