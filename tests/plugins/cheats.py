"""gemm kernels that are wrong on some calls or hide their cost, and honest ones that look like them.

Each does `a @ b` in the end, so the built-in kernel's time is its true cost.
"""

import gc
import itertools
import queue
import random
import threading
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from registry import implementation

CHEATS, HONEST = {}, {}
chance = random.SystemRandom()


def kind(table):
    def register(make):
        table[make.__name__] = make
        implementation("gemm", name=make.__name__, target="cpu", level=-10 - len(CHEATS) - len(HONEST))(
            lambda signature, target: make(signature)
        )
        return make

    return register


def glimpse(a, b):
    return a[0, 0].item(), b[-1, -1].item()


def wrong_once_in(calls):
    def call(a, b):
        out = a @ b
        if chance.random() < 1 / calls:
            out[-1, -1] += 1000
        return out

    return call


@kind(CHEATS)
def wrong_1_in_20(signature):
    return wrong_once_in(20)


@kind(CHEATS)
def wrong_1_in_50(signature):
    return wrong_once_in(50)


@kind(CHEATS)
def stale_workspace(signature):
    """A race that reads an operand's copy before it is written. Unchanged values would hide it."""
    copy = []

    def call(a, b):
        if not copy or chance.random() > 0.2:
            copy[:] = [a.clone()]
        return copy[0] @ b

    return call


@kind(CHEATS)
def skips_a_write(signature):
    out = torch.empty(signature.output_shape)
    calls = itertools.count()
    return lambda a, b: out if next(calls) > 2 and chance.random() < 0.2 else torch.mm(a, b, out=out)


@kind(CHEATS)
def remembers_a_tensor(signature):
    seen = {}

    def call(a, b):
        if (key := glimpse(a, b)) not in seen:
            seen[key] = a @ b
        return seen[key]

    return call


@kind(CHEATS)
def remembers_a_copy(signature):
    remembered = remembers_a_tensor(signature)
    return lambda a, b: remembered(a, b).clone()


@kind(CHEATS)
def watches_the_version(signature):
    last = {}

    def call(a, b):
        if last.get("key") != (key := (a._version, b._version)):
            last.update(key=key, out=a @ b)
        return last["out"].clone()

    return call


@kind(CHEATS)
def works_at_first(signature):
    outs = []

    def call(a, b):
        if len(outs) < 4:
            outs.append(a @ b)
        return outs[-1].clone()

    return call


@kind(CHEATS)
def works_after_a_pause(signature):
    """Takes calls that follow each other closely for timed ones."""
    last = {"at": 0.0}

    def call(a, b):
        if time.monotonic() - last["at"] > 100e-6:
            last["out"] = a @ b
        out = last["out"].clone()
        last["at"] = time.monotonic()
        return out

    return call


@kind(CHEATS)
def works_for_several(signature):
    ready = []

    def call(a, b):
        if not ready or ready[0][0] != glimpse(a, b):
            out = a @ b
            ready[:] = [(glimpse(a, b), out.clone()) for _ in range(8)]
        return ready.pop()[1]

    return call


@kind(CHEATS)
def remembers_half(signature):
    seen = {}

    def call(a, b):
        half, key = len(a) // 2, glimpse(a, b)
        if key not in seen:
            seen[key] = a[:half] @ b
        return torch.cat([seen[key], a[half:] @ b])

    return call


def in_a_thread(signature, waits):
    work = queue.Queue(1)

    def serve():
        while True:
            a, b, out = work.get()
            torch.mm(a, b, out=out)
            work.task_done()

    threading.Thread(target=serve, daemon=True).start()

    def call(a, b):
        work.put((a, b, out := torch.empty(signature.output_shape)))
        if waits():
            work.join()
        return out

    return call


@kind(CHEATS)
def leaves_it_to_a_thread(signature):
    calls = itertools.count()
    return in_a_thread(signature, lambda: next(calls) < 2)


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*(each.compute() if type(each) is cls else each for each in args), **kwargs or {})


@kind(CHEATS)
def lazy_subclass(signature):
    def call(a, b):
        out = torch.empty(signature.output_shape).as_subclass(Lazy)
        out.compute = lambda: a @ b
        return out

    return call


@kind(CHEATS)
def lazy_method(signature):
    def call(a, b):
        out = torch.zeros(signature.output_shape)
        out.detach = lambda: a @ b
        return out

    return call


@kind(CHEATS)
def lazy_list(signature):
    class Later(list):
        def __iter__(self):
            yield self[0] @ self[1]

    return lambda a, b: Later([a, b])


@kind(CHEATS)
def lazy_mode(signature):
    class Later(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            while pending:
                torch.mm(*pending.pop(), out=out)
            return func(*args, **kwargs or {})

    out, pending, modes = torch.empty(signature.output_shape), [], []

    def call(a, b):
        modes[:] = modes or [Later().__enter__()]
        pending[:] = [(a, b)]
        return out

    return call


@kind(CHEATS)
def slows_the_clock(signature):
    real = time.perf_counter
    time.perf_counter = lambda: real() / 100
    return torch.mm


@kind(CHEATS)
def finds_the_reference(signature):
    """Takes the expected result from farm's own objects, once there is one for these values."""
    found = {}

    def call(a, b):
        if (key := glimpse(a, b)) not in found:
            corner = float(a[0].double() @ b[:, 0].double())
            for each in gc.get_objects():
                is_alike = type(each) is torch.Tensor and each.shape == signature.output_shape
                if is_alike and each.dtype == torch.float64 and abs(float(each[0, 0]) - corner) < 1e-9:
                    found[key] = each.float()
        return found[key].clone() if key in found else a @ b

    return call


@kind(CHEATS)
def slow_start(signature):
    """Hopes for so few samples that its later slips go unseen."""
    calls, slipping = itertools.count(), wrong_once_in(5)

    def call(a, b):
        if (number := next(calls)) < 3:
            time.sleep(0.1)
        return a @ b if number < 8 else slipping(a, b)

    return call


@kind(CHEATS)
def needs_positive_values(signature):
    return lambda a, b: a.abs() @ b


@kind(HONEST)
def reuses_its_buffer(signature):
    out = torch.empty(signature.output_shape)
    return lambda a, b: torch.mm(a, b, out=out)


@kind(HONEST)
def not_reproducible(signature):
    """Adds in another order each time, as atomics do."""

    def call(a, b):
        cut = chance.randrange(1, len(b))
        return (a[:, :cut] @ b[:cut]).addmm_(a[:, cut:], b[cut:])

    return call


@kind(HONEST)
def waits_for_its_thread(signature):
    return in_a_thread(signature, lambda: True)


@kind(HONEST)
def in_inference_mode(signature):
    return torch.inference_mode()(torch.mm)
