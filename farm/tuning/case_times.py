"""Says how much of a model's time its cases explain."""

from collections.abc import Mapping
from dataclasses import replace

from farm.core.manifest import ModelGain, SlowerCase
from farm.models.findings import ModelCalls
from registry import parse_command

# Inside a model, colder caches and the recording slow every op a little. That is not worth a line.
_LEAST_RATIO = 3
_RECORDING_US = 100
_LEAST_SHARE_OF_MODEL = 0.05


def add_case_times(gain: ModelGain, capture: ModelCalls, times_us: Mapping[str, float]) -> ModelGain:
    """Returns the gain with the total time of the model's cases, and with those that are slower inside it.

    `times_us` has each case's default time by key. A model that was not timed gets the capture's time.
    """
    if not gain.default_us:
        gain = replace(gain, default_us=capture.default_us, tuned_us=gain.speedup and capture.default_us)
    cases_us, slower = 0.0, []
    for command, count in capture.commands.items():
        alone_us = sum(times_us.get(case.key, 0.0) for case in parse_command(command))
        cases_us += count * alone_us
        in_model_us = capture.times_us.get(command, 0.0) / count
        if alone_us and in_model_us > _LEAST_RATIO * alone_us + _RECORDING_US:
            slower.append(
                SlowerCase(command=command, count=count, alone_us=alone_us, in_model_us=in_model_us)
            )
    # A case cannot add much more than the time that the cases leave unexplained.
    least_us, most_us = _LEAST_SHARE_OF_MODEL * capture.default_us, 2 * (capture.default_us - cases_us)
    slower = [case for case in slower if least_us <= case.extra_us <= most_us]
    return replace(gain, cases_us=cases_us, slower_cases=sorted(slower, key=lambda case: -case.extra_us))
