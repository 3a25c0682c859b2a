"""How long a small `farm.check` takes, beside `assert_close` and PyTorch's own timer."""

import statistics
import time

from harness import Figures, afresh

PROCESSES = 3


def measure(way: str) -> tuple[float, float]:
    """Returns the seconds of a process's first check, with its imports other than torch, and of a later one."""
    import torch

    def inputs(rows=64):
        return torch.randn(rows, 256), torch.randn(256)

    def reference(x, weight):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)

    def kernel(x, weight):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight

    def check() -> float:
        started = time.perf_counter()
        if way == "plain":
            from torch.utils.benchmark import Timer

            tensors = inputs()
            torch.testing.assert_close(kernel(*tensors), reference(*tensors))
            Timer("kernel(*tensors)", globals={"kernel": kernel, "tensors": tensors}).blocked_autorange()
        else:
            import farm

            result = farm.check(kernel, reference, inputs if way == "function" else inputs())
            assert result, result
        return time.perf_counter() - started

    return check(), statistics.median(check() for _ in range(3))


def medians(way: str) -> list[float]:
    """Returns the median of each of those figures over some fresh processes."""
    rounds = [afresh(measure, way) for _ in range(PROCESSES)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


if __name__ == "__main__":
    with Figures() as figures:
        plain = medians("plain")
        for way in ("function", "tensors"):
            for which, seconds, plain_seconds in zip(("first", "later"), medians(way), plain, strict=True):
                figures.at_most(f"a {which} check, with inputs as {way}", seconds, 0.5, " s")
                figures.at_most(
                    f"  over the plain way's {plain_seconds:.2f} s", seconds / plain_seconds, 3, "x"
                )
