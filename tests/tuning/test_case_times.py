"""How a model's time is put down to its cases."""

import pytest

from farm.core.manifest import ModelGain
from farm.core.records import as_json, as_record
from farm.models.findings import ModelCalls
from farm.report.model_text import model_lines
from farm.tuning.case_times import add_case_times
from tests.checks import only_case

CONV = "conv -n 1 -c 4 -H 6 -W 6 -k 8 -F 1"


def gain_of(in_model_us, model_us):
    capture = ModelCalls(
        commands={CONV: 2},
        coverage=1,
        missing=[],
        settings={},
        default_us=model_us,
        times_us={CONV: 2 * in_model_us},
    )
    return add_case_times(ModelGain(name="m", kind="cpu", speedup=1.0), capture, {only_case(CONV).key: 200.0})


def test_a_case_that_is_slow_on_the_models_values_is_named():
    gain = gain_of(20_000, 40_000)
    text = "\n".join(model_lines(gain))
    assert [(case.count, case.in_model_us) for case in gain.slower_cases] == [(2, 20_000)]
    assert "on the model's own values" in text and CONV in text and "Python" not in text
    assert as_record(ModelGain, as_json(gain), "run.json") == gain


@pytest.mark.parametrize(("in_model_us", "model_us"), [(500, 1200), (20_000, 500), (1000, 10**6)])
def test_noise_and_small_shares_are_not_named(in_model_us, model_us):
    gain = gain_of(in_model_us, model_us)
    assert gain.cases_us == 400 and not gain.slower_cases and "Python" in model_lines(gain)[-1]
