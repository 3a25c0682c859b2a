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
    """One word for a job's rows: `ok` if any is, which proves that the device works; else the first failure."""
    return OK if OK in statuses else next((each for each in statuses if each in FAILURES), UNSUPPORTED)
