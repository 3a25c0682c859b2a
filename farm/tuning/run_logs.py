"""Groups the rows of a tuning run into one log for each search, and shares wrong answers between those logs."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from farm.core.candidate import Candidate
from farm.core.rows import Row
from farm.core.serving import RequestedFile
from farm.core.settings import Settings
from farm.core.trials import BASELINE, CONFIRM, FINAL, SEARCH
from farm.tuning.search_log import SearchLog


def search_logs(rows: Iterable[Row], *, retry_before_batch: int = 0) -> dict[tuple[str, str], SearchLog]:
    """Returns the log of each search, by case key and kind of device, in the order of the rows.

    A case whose baseline was lost has no log until the run is resumed.
    """
    grouped = defaultdict(list)
    for row in rows:
        if row["stage"] in (BASELINE, SEARCH, FINAL, CONFIRM):
            grouped[row["key"], row["kind"]].append(row)
    logs = ((case, SearchLog(case_rows)) for case, case_rows in grouped.items())
    found = {case: log for case, log in logs if log.baseline["stage"] == BASELINE}
    for log in found.values() if retry_before_batch else ():
        log.forget_failures(retry_before_batch)
    return found


def exclude_partly_wrong(logs: Collection[SearchLog]) -> None:
    """Stops a candidate that was wrong on one case from winning any case of the same op.

    The reason is that a data race in a kernel shows on some cases and stays hidden on others.
    """
    wrong: defaultdict[str, set[Candidate]] = defaultdict(set)
    for log in logs:
        wrong[log.baseline["op"]] |= log.wrong
    for log in logs:
        log.exclude(wrong[log.baseline["op"]])


def finished_logs(rows: Iterable[Row], settings: Settings) -> list[SearchLog]:
    """Returns the logs of a finished run, as the search with these settings saw them."""
    logs = list(search_logs(rows).values())
    if not settings.allow_partly_wrong:
        exclude_partly_wrong(logs)
    return logs


def as_recorded(logs: Iterable[SearchLog], files: Iterable[RequestedFile]) -> list[SearchLog]:
    """Returns the logs with what the record of a serving engine's files says, which also rests on other cases.

    A count's winner may come from an earlier pass than the log's own challenger.
    """
    counts = {key: (file, count) for file in files for count, key in file.keys.items()}
    found = []
    for log in logs:
        file, count = counts.get(log.baseline["key"], (None, 0))
        if file and count in file.wrong_present:
            log.rule_out_default(file.wrong_present[count])
        winner = (
            Candidate.of("eager", file.engine, file.checked[count])
            if file and count in file.checked
            else None
        )
        found.append(log.with_challenger(winner) if winner and winner in log.times else log)
    return found
