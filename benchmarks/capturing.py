"""The memory that `farm capture` takes for a large trace."""

import json
import resource
from pathlib import Path

from harness import Figures, afresh, farm, run_parts

from farm.inputs.reader import read_workload

TRACE_BYTES = 300_000_000


def record_step(path: Path) -> None:
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    optimizer = torch.optim.AdamW(layer.parameters())
    with torch.profiler.profile(record_shapes=True) as profiler:
        layer(torch.randn(2, 16, 64)).sum().backward()
        optimizer.step()
    profiler.export_chrome_trace(str(path))


def repeat_step(step: Path, path: Path) -> int:
    """Gives the number of steps. Each has times and ids of its own, as in a long recording."""
    events = [each for each in json.loads(step.read_text())["traceEvents"] if each.get("cat") == "cpu_op"]
    period = max(each["ts"] + each["dur"] for each in events) - min(each["ts"] for each in events) + 1
    ids, steps = max(each["args"]["External id"] for each in events), 0
    with path.open("w") as trace:
        trace.write('{"traceEvents": [')
        while trace.tell() < TRACE_BYTES:
            trace.write("," * bool(steps) + ",\n".join(map(json.dumps, events)))
            steps += 1
            for each in events:
                each["ts"] += period
                each["args"]["External id"] += ids
        trace.write("]}")
    return steps


def capture(trace: Path) -> tuple[float, float, int]:
    """Seconds, peak megabytes and calls found. The peak is of all children, so it needs a fresh process."""
    listed = trace.with_suffix(".txt")
    seconds, _ = farm("capture", trace, "-o", listed, cwd=trace.parent)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    return seconds, peak, sum(case.count for case in read_workload([listed]).cases)


def large_trace(folder: Path, figures: Figures) -> None:
    step, trace = folder / "step.json", folder / "large.json"
    afresh(record_step, step)
    steps = repeat_step(step, trace)
    _, least, calls_per_step = afresh(capture, step)
    seconds, peak, calls = afresh(capture, trace)
    assert calls == steps * calls_per_step > 0
    figures.note(f"{steps:,} steps and {calls:,} calls in {trace.stat().st_size / 1e6:.0f} MB", seconds, " s")
    figures.at_most("peak memory", peak, 500, " MB")
    figures.note("peak memory for one step", least, " MB")


if __name__ == "__main__":
    run_parts(__doc__, large_trace)
