"""Measures the device's ceilings, for the roofline."""

from typing import Any

from farm.core.tasks import MeasureCeilings
from farm.engine.worker.context import Context
from farm.measure.ceilings import bandwidth, peak_flops


def run(task: MeasureCeilings, context: Context) -> dict[str, Any]:
    """Returns the fields of a `Ceiling`."""
    context.device.pin_settings()
    return {"flops_per_s": peak_flops(context.device, task.dtypes), **bandwidth(context.device)}
