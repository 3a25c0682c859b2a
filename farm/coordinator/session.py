"""One sitting of a run: its writer, its cluster and its slots. Every command that runs jobs opens one."""

import contextlib
import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from farm.coordinator import resuming
from farm.coordinator.pools import Pools
from farm.database.reading import read_database
from farm.errors import FarmError
from farm.jobs import Job
from farm.plugins import Plugin
from farm.progress import ProgressCallback
from farm.settings import ARITHMETIC, Settings
from farm.store.location import open_location, public_address
from farm.store.reading import StoredRun
from farm.store.writing import RunWriter, run_location
from farm.version import build
from farm.workloads import Workload

if TYPE_CHECKING:
    from farm.coordinator.pool import Pool

log = logging.getLogger("farm")


class Session:
    def __init__(
        self,
        writer: RunWriter,
        settings: Settings,
        plugins: list[Plugin],
        on_progress: ProgressCallback | None,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.writer, self.settings = writer, settings
        self._on_progress = on_progress
        self._earlier_environments = list(writer.manifest["environments"].values())
        self.pools = Pools(settings, plugins, cleanup, self._admit, writer.location.address, writer.token)
        self._planned = 0
        self._keys: set[str] = set()

    @property
    def run(self) -> StoredRun:
        return StoredRun(self.writer.location, self.writer.manifest)

    def execute(self, jobs: Sequence[Job]) -> None:
        """Returns once every job has rows in the run. It may be called again with further jobs."""
        manifest = self.writer.manifest
        self._keys.update(job.key for job in jobs)
        retry_before = self.writer.first_batch if self.settings.retry_failures else 0
        earlier = resuming.finished_jobs(self.writer.location, manifest, retry_before_batch=retry_before)
        kinds = sorted({environment["kind"] for environment in manifest["environments"].values()})
        self.writer.update(
            planned=self._planned + len(jobs) * (max(len(kinds), 1) if self.settings.each_kind else 1)
        )
        if not self.settings.each_kind and all(job.id in earlier for job in jobs):
            self._planned += len(jobs)
            return
        from farm.coordinator.engine import Engine

        self._planned += Engine(
            jobs,
            earlier,
            kinds,
            pool=self.pool(),
            writer=self.writer,
            settings=self.settings,
            on_progress=self._on_progress,
        ).run()
        self.writer.update(planned=self._planned)

    def pool(self) -> "Pool":
        """The slots. Ray starts only when they are first needed."""
        return self.pools.devices()

    def _admit(self, identity: str, environment: dict[str, Any]) -> str | None:
        settings, known = self.settings, self.writer.manifest["environments"]
        new_kinds_allowed = (
            settings.each_kind or len({each["kind"] for each in self._earlier_environments}) > 1
        )
        difference = resuming.environment_difference(
            environment, self._earlier_environments, new_kinds_allowed=new_kinds_allowed
        )
        database = read_database(settings.tuning_db) if settings.tuning_db else None
        difference = difference or (database.refusal(self._keys, environment) if database else None)
        if difference is None and identity not in known:
            kinds = {each["kind"] for each in known.values()}
            if kinds and environment["kind"] not in kinds and not settings.each_kind:
                log.warning(
                    "cases are being shared between %s; use --kind or --each-kind for comparable times",
                    " and ".join(sorted({*kinds, environment["kind"]})),
                )
            if database and environment["kind"] not in kinds:
                for caveat in database.caveats(
                    self._keys, environment, {name: getattr(settings, name) for name in ARITHMETIC}
                ):
                    log.warning("%s", caveat)
            self.writer.update(environments=known | {identity: environment})
        return difference


@contextlib.contextmanager
def open_session(
    plan: str,
    workload: Workload,
    settings: Settings,
    plugins: list[Plugin],
    on_progress: ProgressCallback | None = None,
) -> Iterator[Session]:
    """Opens a new or resumed run, and compacts it if the block ends without an error.

    `plan` is the command that makes the run, such as `run`.
    """
    location = run_location(open_location(settings.results), settings.name, resume=settings.resume)
    with contextlib.closing(RunWriter(location, resume=settings.resume)) as writer:
        description = _describe(plan, workload, settings, plugins)
        if writer.previous:
            resuming.check_same_method(location, writer.previous, description)
            resuming.check_same_cases(location, workload.cases)
        try:
            writer.begin(description)
            with contextlib.ExitStack() as cleanup:
                yield Session(writer, settings, plugins, on_progress, cleanup)
            writer.finish()
        except FarmError:
            writer.discard_if_empty()
            raise
        except KeyboardInterrupt:
            log.warning(
                "%s keeps what was done; add --resume --name %s to go on",
                location,
                shlex.quote(location.name),
            )
            raise


def _describe(plan: str, workload: Workload, settings: Settings, plugins: list[Plugin]) -> dict[str, Any]:
    return {
        "plan": plan,
        "farm": build(),
        "inputs": [asdict(each) for each in workload.inputs],
        "cases": len(workload.cases),
        "rejected": [asdict(each) for each in workload.rejected],
        "warnings": list(workload.warnings),
        "settings": asdict(settings) | {"results": public_address(settings.results)},
        "measurement": settings.measurement(),
        "plugins": [{"origin": plugin.origin, "digest": plugin.digest} for plugin in plugins],
        "tuning_db": read_database(settings.tuning_db).digest if settings.tuning_db else None,
    }
