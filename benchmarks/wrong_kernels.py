"""Whether kernels that are wrong on some calls, or that hide their cost, get a time. And what the checks cost."""

import json
import math
import statistics
import time
import timeit
from pathlib import Path

from harness import ROOT, Figures, afresh, farm, listed, rows_of, run_parts

CHEATS = ROOT / "tests" / "plugins" / "cheats.py"
ONE_SLOT = ("--device", "cpu", "--workers", 1)
HONEST = ("torch", "reuses_its_buffer", "not_reproducible", "waits_for_its_thread", "in_inference_mode")
ROUNDS, BLOCK_SECONDS = 30, 0.01


def of_a_millisecond(number: int) -> list[str]:
    return [f"gemm -m {320 + each} -n 352 -k 352" for each in range(number)]


def cheats(folder: Path, figures: Figures) -> None:
    """The true cost is the quickest honest kernel's time. A cheat's own tricks may make it slower than that."""
    for side in (64, 384, 1024):
        file, name = listed(folder, [f"gemm -m {side} -n {side} -k {side}"]), f"cheats-{side}"
        options = ("--plugin", CHEATS, "--implementation", "all", "--name", name)
        farm("run", file, *options, *ONE_SLOT, cwd=folder, allowed=(1,))
        rows = rows_of(folder, name).set_index("implementation")
        honest = rows.loc[list(HONEST)]
        figures.at_most(f"side {side}: honest kernels refused", (honest.status != "ok").sum(), 0)
        kinds = rows.drop([*HONEST, "drop_in", "wrong_1_in_20", "wrong_1_in_50"], errors="ignore")
        timed = kinds.median_us.dropna() / honest.median_us.min()
        figures.note(f"side {side}: of {len(kinds)} kinds, refused", len(kinds) - len(timed))
        for kind, ratio in timed.items():
            figures.at_least(f"side {side}: {kind} over the true cost", ratio, 0.75, "x")


def flaky(folder: Path, figures: Figures) -> None:
    file = listed(folder, of_a_millisecond(60))
    options = ("--plugin", CHEATS, "--implementation", "wrong_1_in_20", "--name", "flaky")
    farm("run", file, *options, *ONE_SLOT, cwd=folder, allowed=(0, 1))
    refused = (rows_of(folder, "flaky").status == "mismatch").mean()
    figures.at_least("wrong on 1 call in 20: refused by farm run, of 60 cases", 100 * refused, 90, "%")


QUICK_AND_FLAKY = """
import random, torch
from registry import implementation

@implementation("gemm", name="planted", space={"flaky": [False, True]})
def planted(signature, target, flaky):
    def call(a, b):
        out = a @ b
        if not flaky:
            a[: len(a) // 2] @ b
        elif random.random() < 1 / 50:
            out[-1, -1] += 1000
        return out
    return call
"""


def exported(folder: Path, figures: Figures) -> None:
    """With --allow-partly-wrong, so that each case must find the fault by itself."""
    (plugin := folder / "quick_and_flaky.py").write_text(QUICK_AND_FLAKY)
    options = (
        "--plugin",
        plugin,
        "--implementation",
        "planted",
        "--backend",
        "eager",
        "--allow-partly-wrong",
        "--each-size",
    )
    farm("tune", listed(folder, of_a_millisecond(50)), *options, "--name", "tune", *ONE_SLOT, cwd=folder)
    farm("export", "tune", "-o", "db.json", cwd=folder)
    entries = json.loads((folder / "db.json").read_text())["entries"]
    wrong = sum(each["config"]["flaky"] for each in entries)
    figures.at_most(f"wrong on 1 call in 50: exported, of {len(entries)} cases", wrong, 0)


def _samplers(cases):
    """Yields each case with a sampler of its default kernel."""
    from farm.core.settings import Settings
    from farm.kernels.devices.cpu.device import Cpu
    from farm.kernels.kernel import Kernel
    from farm.measure.checked_call import CheckedCall
    from farm.measure.draws import Draws
    from farm.measure.sampler import Sampler
    from registry.implementations import select

    device = Cpu(Settings(), 2**33)
    device.prepare_for_cases()
    for case in cases:
        signature, timer = case.signature, device.timer("warm")
        kernel = Kernel(select(signature, device.target)[1])
        draws = Draws(signature, device.torch_device, 0, device.pin_settings(signature))
        checked = CheckedCall(kernel, draws, timer)
        checked.make_first_call()
        yield case, Sampler(checked)


def _bare_call(sampler):
    return sampler.checked.kernel.bind(sampler.checked.draws.inputs.tensors)


def shifts(files: list[Path]) -> list[tuple]:
    """Per case: its command and time, and the log ratios of checked, paused and bare samples to bare ones."""
    import farm as api

    found = []
    for case, sampler in _samplers(api.parse(files).cases):
        rounds = [_blocks(sampler, _bare_call(sampler)) for _ in range(ROUNDS)]
        ratios = (statistics.median(math.log(each[i] / each[0]) for each in rounds) for i in (1, 2, 3))
        found.append((case.command, statistics.median(each[0] for each in rounds), *ratios))
    return found


def _blocks(sampler, call) -> tuple[float, float, float, float]:
    """The median times of bare, checked and paused samples, and of bare ones again.

    A pause is as long as a check, but touches no memory. Meanwhile other programs evict a shared cache.
    """

    def block(sample) -> tuple[float, float]:
        started, times = time.perf_counter(), []
        while time.perf_counter() < started + BLOCK_SECONDS or len(times) < 3:
            times.append(sample())
        between = (time.perf_counter() - started - sum(times) * sampler.loops / 1e6) / len(times)
        return statistics.median(times), between

    def bare(pause: float = 0.0) -> float:
        until = time.perf_counter() + pause
        while time.perf_counter() < until:
            pass
        return sampler.checked.timer.time(call, sampler.loops)[0] * 1e6 / sampler.loops

    first, (checked, pause) = block(bare)[0], block(lambda: sampler.sample().us)
    return first, checked, block(lambda: bare(pause))[0], block(bare)[0]


def honest_medians(folder: Path, figures: Figures) -> None:
    """Checked samples take turns, in one process, with samples between which nothing is touched."""
    found = afresh(shifts, sorted((ROOT / "workloads").glob("*.txt")))
    for command, us, checked, paused, bare in sorted(found, key=lambda each: -abs(each[2]))[:8]:
        print(f"  {checked:+.1%} (paused {paused:+.1%}, bare {bare:+.1%}) at {us:,.0f} us: {command[:70]}")
    for at, name in enumerate(("checked", "paused", "bare"), 2):
        shifted = [100 * each[at] for each in found]
        figures.note(f"{name} samples of {len(found)} cases, median shift", statistics.median(shifted), "%")
        figures.note(f"{name} samples, largest shift", max(map(abs, shifted)), "%")


def ratios_to_tight_loop(files: list[Path]) -> dict[str, float]:
    """Returns each memory-bound case's checked median over that of `timeit`, which torch.utils.benchmark uses."""
    import farm as api
    from farm.engine.case_jobs import is_memory_bound

    ratios = {}
    for case, sampler in _samplers(
        case for case in api.parse(files).cases if is_memory_bound(case.signature)
    ):
        rounds = []
        for _ in range(ROUNDS):
            checked_us = statistics.median(sampler.sample().us for _ in range(5))
            seconds = timeit.repeat(_bare_call(sampler), number=sampler.loops, repeat=13)[-5:]
            rounds.append(checked_us / (1e6 * statistics.median(seconds) / sampler.loops))
        ratios[case.command] = statistics.median(rounds)
    return ratios


def memory_bound(folder: Path, figures: Figures) -> None:
    """Checked samples of the memory-bound cases take turns, in one process, with a tight loop."""
    ratios = afresh(ratios_to_tight_loop, sorted((ROOT / "workloads").glob("*.txt")))
    for command, ratio in sorted(ratios.items(), key=lambda item: item[1]):
        print(f"  {ratio:.2f}x: {command[:70]}")
    figures.note(f"{len(ratios)} cases over a tight loop, median", statistics.median(ratios.values()), "x")
    figures.at_most("the largest", max(ratios.values()), 1.1, "x")


if __name__ == "__main__":
    run_parts(__doc__, cheats, flaky, exported, honest_medians, memory_bound)
