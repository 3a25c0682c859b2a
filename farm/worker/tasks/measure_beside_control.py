"""Measures one case for a nightly run."""

import functools
from typing import Any

from farm.jobs import Job
from farm.worker.context import Context
from farm.worker.control import Control
from farm.worker.tasks import measure

_control_of = functools.cache(Control)


def run(job: Job, context: Context) -> list[dict[str, Any]]:
    return measure.run(job, context, _control_of(context.device))
