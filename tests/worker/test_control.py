from types import SimpleNamespace

import pytest
import torch

from farm.settings import Settings
from farm.worker.control import Control


class Clock:
    """A timer whose machine runs at half speed during the chosen samples, and the controls after them."""

    name, cache_state, most_loops = "planted", "warm", 1

    def __init__(self, is_slow):
        self._is_slow, self._samples = is_slow, 0

    def time(self, call, loops):
        self._samples += call is case
        return (1e-3 if call is case else 40e-6) * (2 if self._is_slow(self._samples) else 1), None


def case():
    pass


def timed(is_slow, monkeypatch, **options):
    clock = Clock(is_slow)
    monkeypatch.setattr(Control, "_seconds_waited", lambda self: 0.0)
    control = Control(SimpleNamespace(timer=lambda l2: clock, torch_device=torch.device("cpu")))
    return control.time_call(case, clock, Settings(min_time=0, max_time=options.pop("max_time")), **options)[
        0
    ]


def test_disturbed_samples_are_left_out(monkeypatch):
    columns = timed(lambda sample: sample % 10 < 7, monkeypatch, max_time=60, calm_us=40, patience=1)
    assert columns["samples_us"] == pytest.approx([1000] * 6)
    assert columns["control_us"] == pytest.approx(40)


def test_a_machine_that_never_calms_down_shows_in_the_control(monkeypatch):
    columns = timed(lambda sample: True, monkeypatch, max_time=0.01, calm_us=40, patience=2)
    assert (columns["stop_reason"], columns["control_us"]) == ("disturbed", pytest.approx(80))
