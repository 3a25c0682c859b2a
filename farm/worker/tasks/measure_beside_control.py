"""Measures one case for a nightly run."""

import functools
import math
from typing import Any

from farm.jobs import Job
from farm.worker.context import Context
from farm.worker.control import Control
from farm.worker.tasks import measure

_control_of = functools.cache(Control)


def run(job: Job, context: Context) -> list[dict[str, Any]]:
    payload = job.payload or {}
    time_call = functools.partial(
        _control_of(context.device).time_call,
        calm_us=payload.get("calm_us") or math.inf,
        patience=payload.get("patience", 1),
    )
    return measure.run(job, context, time_call)
