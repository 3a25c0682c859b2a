"""PyTorch's dispatcher is never changed while another thread may be inside it."""

import _thread
import contextlib
import threading
import time

import pytest
import torch

import farm
from tests.databases import entry, write_database

SMALL, LARGE = torch.randn(8, 8), torch.randn(256, 256)


@pytest.fixture
def applied(tmp_path):
    winner = entry(config={"kernel": "onednn", "upcast": False}, implementation="drop_in", default_us=200.0)
    return farm.apply(write_database(tmp_path / "db.json", winner))


def table():
    return torch._C._dispatch_dump("aten::mm")


@contextlib.contextmanager
def thread_running(work):
    """Runs `work` in a thread for the block. It gets an event to set once it runs, and one that tells it to stop."""
    started, stop = threading.Event(), threading.Event()
    thread = threading.Thread(target=work, args=(started, stop))
    thread.start()
    started.wait()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def wait_inside_pytorch(started, stop):
    """Stays within one backward pass, so that no timing decides where the thread is."""

    def wait(gradient):
        started.set()
        stop.wait()

    with torch.enable_grad():
        product = LARGE.clone().requires_grad_() @ LARGE
        product.register_hook(wait)
        product.sum().backward()


def test_nothing_is_hooked_under_a_thread_that_runs_pytorch(applied, caplog):
    before = table()
    with thread_running(wait_inside_pytorch), applied:
        assert table() == before
        torch.testing.assert_close(SMALL @ SMALL, SMALL.mm(SMALL))
    assert applied.hits == 0
    assert "another thread" in caplog.text and "another thread" in str(applied.left_out)
    with applied:
        SMALL @ SMALL
    assert (applied.hits, applied.left_out) == (1, {})


def test_a_hook_stays_under_such_a_thread_and_serves_only_inside_the_block(applied):
    before = table()
    with contextlib.ExitStack() as threads:
        with applied:
            threads.enter_context(thread_running(wait_inside_pytorch))
            hooked = table()
        SMALL @ SMALL
        assert (table(), applied.hits) == (hooked, 0)
        with applied:
            SMALL @ SMALL
        assert (table(), applied.hits) == (hooked, 1)
    with applied:
        pass
    assert table() == before != hooked


def wait_for_an_event(started, stop):
    started.set()
    stop.wait()


def sleep(started, stop):
    started.set()
    while not stop.is_set():
        time.sleep(0.001)


def wait_in_unknown_native_code(started, stop):
    started.set()
    rest = time.sleep
    while not stop.is_set():
        rest(1)


def spin_in_python(started, stop):
    started.set()
    while not stop.is_set():
        pass


@pytest.mark.parametrize("work", [wait_for_an_event, sleep, wait_in_unknown_native_code, spin_in_python])
def test_a_thread_outside_pytorch_is_no_obstacle(applied, work):
    with thread_running(work), applied:
        SMALL @ SMALL
    with applied:
        pass
    assert applied.hits == 1


def test_a_sleeping_thread_that_threading_did_not_start_is_no_obstacle(applied):
    gate = _thread.allocate_lock()
    gate.acquire()
    wait_under_another_name = gate.acquire
    _thread.start_new_thread(lambda: wait_under_another_name(), ())
    with applied:
        SMALL @ SMALL
    gate.release()
    assert applied.hits == 1
