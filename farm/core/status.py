"""How a case can end."""

OK = "ok"
MISMATCH = "mismatch"
ERROR = "error"
CRASH = "crash"
TIMEOUT = "timeout"
OUT_OF_MEMORY = "out_of_memory"
UNSUPPORTED = "unsupported"

FAILURES = (MISMATCH, ERROR, CRASH, TIMEOUT, OUT_OF_MEMORY)
STATUSES = (OK, *FAILURES, UNSUPPORTED)


def job_status(statuses: list[str]) -> str:
    """Returns one status for all rows of a job.

    It is `ok` if any row is, because that proves that the device works. Otherwise it is the first failure, or
    `unsupported` if nothing failed.
    """
    return OK if OK in statuses else next((status for status in statuses if status in FAILURES), UNSUPPORTED)


NOT_THE_SAME_CASE = "so it is not the same case"
"""An `error` has this in its message if the process had other code for the problem than the coordinator."""
