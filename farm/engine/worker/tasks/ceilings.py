"""Measures the device's ceilings, for the roofline."""

from typing import Any

from farm.core.jobs import Job, MeasureCeilings
from farm.engine.worker.context import Context
from farm.measure.ceilings import bandwidth, peak_flops


def run(job: Job, task: MeasureCeilings, context: Context) -> list[dict[str, Any]]:
    """One record, which is not a result row."""
    context.device.pin_settings()
    return [{"flops_per_s": peak_flops(context.device, task.dtypes), **bandwidth(context.device)}]
