"""Opens one session of a run, with its writer, cluster and slots. Every command that runs jobs opens one."""

import contextlib
import functools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from farm.core.environment import Environment
from farm.core.errors import FarmError, log
from farm.core.jobs import CaseJob, kind_suffix
from farm.core.manifest import Manifest, PluginDigest
from farm.core.masking import masked
from farm.core.progress import ProgressCallback
from farm.core.rows import Row
from farm.core.settings import ARITHMETIC, Settings
from farm.core.tasks import Race
from farm.core.version import TIMING_METHOD, build
from farm.engine import resuming
from farm.engine.admission import Refusal
from farm.engine.cluster import Connect
from farm.engine.native_ahead import NativeAhead
from farm.engine.pool_set import PoolSet, on_ray
from farm.engine.precompiling import precompile
from farm.engine.quiet_machine import must_run_alone
from farm.engine.requeuing import continued_in_job, slurm_attempt
from farm.engine.scheduler import Scheduler
from farm.host.operating_system import warn_unless_linux
from farm.inputs.workload import Workload
from farm.kernels.plugin_sources import Plugin
from farm.store.database.changed_code import CodeHere
from farm.store.database.reading import read_database
from farm.store.location import open_location, public_address
from farm.store.runs.reading import StoredRun
from farm.store.runs.writing import RunWriter, run_location


class Session:
    """A Session runs jobs and stores their rows in one run. It skips jobs that an earlier session finished."""

    def __init__(
        self,
        writer: RunWriter,
        pools: PoolSet,
        on_progress: ProgressCallback | None,
        finished_jobs: dict[str, str],
    ) -> None:
        """`finished_jobs` holds the status of each job that an earlier session finished."""
        self._finished_jobs = finished_jobs
        self.writer, self.pools, self.settings = writer, pools, pools.settings
        self._on_progress = on_progress
        self.native = NativeAhead(pools)
        self._earlier_environments = list(writer.manifest.environments.values())
        pools.admit = self._admit
        self.kinds_left_out: set[str] = set()
        """The cluster also has these kinds of device, but the run keeps to the kind that was ready first."""
        self._planned = 0
        self._read_batch: int | None = None
        self._keys: set[str] = set()
        self._backends = set(self.settings.backend)

    @property
    def run(self) -> StoredRun:
        """Returns the run as it is stored now."""
        return self.writer.run

    def execute(self, jobs: Sequence[CaseJob]) -> None:
        """Returns once every job has rows in the run. It may be called again with further jobs."""
        manifest = self.writer.manifest
        self._keys.update(job.key for job in jobs)
        winners = (winner for job in jobs if job.winners for winner in job.winners.values() if winner)
        self._keys.update(winner.searched_key or winner.key for winner in winners)
        self._backends.update(backend for job in jobs for backend in _backends_of(job))
        earlier, kinds = self._finished_jobs, manifest.kinds
        self.writer.update(
            planned=self._planned + len(jobs) * (max(len(kinds), 1) if self.settings.each_kind else 1)
        )
        if not self.settings.each_kind and all(job.id in earlier for job in jobs):
            self._planned += len(jobs)
            return
        pool = self.pools.devices()
        self.native.build(job for job in jobs if not self._is_finished(job))
        jobs = list(map(self.native.with_failures, jobs))
        self._compile_ahead([job for job in jobs if must_run_alone(job, pool) and job.id not in earlier])
        self._planned += Scheduler(
            jobs, earlier, kinds, pool=pool, sink=self.writer, on_progress=self._on_progress
        ).run()
        self.writer.update(planned=self._planned)

    def _compile_ahead(self, lone_jobs: Sequence[CaseJob]) -> None:
        """Compiles on all slots the kernels that are timed alone, so that no slot is idle during a compilation."""
        compiled = {
            (job.key, repr(job.candidate)): job for job in lone_jobs if job.candidate.backend != "eager"
        }
        if len(compiled) > 1 and self.pools.devices().fleet.capacity > 1:
            log.info("compiling %d kernels before they are timed", len(compiled))
            precompile(self.pools, list(compiled.values()))

    def _is_finished(self, job: CaseJob) -> bool:
        if job.kind or not self.settings.each_kind:
            return job.id in self._finished_jobs or self.is_stored(job)
        kinds = self.writer.manifest.kinds
        return bool(kinds) and all(job.id + kind_suffix(kind) in self._finished_jobs for kind in kinds)

    def is_stored(self, job: CaseJob) -> bool:
        """Says whether an earlier session finished this job for one kind of device."""
        return job.id + kind_suffix(job.kind) in self._finished_jobs

    def new_rows(self, columns: Sequence[str]) -> list[Row]:
        """Returns the rows stored since the last call, or all rows on the first call.

        If a job ran again, all its rows are returned.
        """
        read, self._read_batch = self._read_batch, self.writer.last_batch
        if read is None:
            return self.run.rows(columns).to_pylist()
        return self.writer.read_batches(range(read + 1, self._read_batch + 1), columns).to_pylist()

    def close(self) -> None:
        """Frees what is known of each job, so that compacting a large run has that memory."""
        self._keys.clear()
        self._finished_jobs.clear()

    def _admit(self, identity: str, environment: Environment) -> Refusal | None:
        """Returns why a slot may not join the run. If it may, this records its environment and returns None."""
        settings, known, kinds = self.settings, self.writer.manifest.environments, self.writer.manifest.kinds
        new_kinds_allowed = (
            settings.each_kind or len({earlier.kind for earlier in self._earlier_environments}) > 1
        )
        difference = resuming.environment_difference(
            environment, self._earlier_environments, new_kinds_allowed=new_kinds_allowed
        )
        difference = difference or self._refuse_unlike_device(environment)
        database = read_database(settings.tuning_db) if settings.tuning_db else None
        difference = difference or (database.refusal(self._keys, environment) if database else None)
        if difference is None and identity not in known:
            if database and environment.kind not in kinds:
                stated = {name: getattr(settings, name) for name in ARITHMETIC}
                for caveat in database.caveats(
                    self._keys, environment, stated, CodeHere(self.writer.manifest.plugins)
                ):
                    log.warning("%s", caveat)
            self.writer.update(environments=known | {identity: environment})
        if difference is None:
            return None
        is_other_kind = bool(kinds) and environment.kind not in kinds and not settings.each_kind
        return Refusal(difference, is_of_kind=is_other_kind)

    def _refuse_unlike_device(self, environment: Environment) -> str | None:
        """Returns why the slot's times could not be added to those of the slots that the run has, or None."""
        manifest = self.writer.manifest
        if manifest.kinds and environment.kind not in manifest.kinds and not self.settings.each_kind:
            self.kinds_left_out.add(environment.kind)
            return (
                f"its kind is {environment.kind}, and this run measures on {' and '.join(sorted(manifest.kinds))}; "
                "use --kind or --each-kind to choose"
            )
        alike = (known for known in manifest.environments.values() if known.kind == environment.kind)
        first = next(alike, environment)
        for name in ("device", "target"):
            if (own := getattr(environment, name)) != (expected := getattr(first, name)):
                return (
                    f"its {name} is {own}, but the other slots of kind {environment.kind} have {expected}; "
                    "give its node another label with ray start --labels farm/kind=NAME"
                )
        theirs = first.software(self._backends)
        for name, own in environment.software(self._backends).items():
            # An earlier farm did not record Triton's version.
            if own != theirs[name] and (name != "triton" or first.farm == environment.farm):
                return (
                    f"its {name} is {own or 'missing'}, but the other slots of kind {environment.kind} have "
                    f"{theirs[name] or 'none'}; install the same on all nodes, or give them different labels"
                )
        return None


def _backends_of(job: CaseJob) -> Iterator[str]:
    yield job.candidate.backend
    if job.winners:
        yield from (winner.candidate.backend for winner in job.winners.values() if winner)
    if isinstance(job.task, Race):
        yield from (entrant.candidate.backend for entrant in job.task.entrants)


@contextlib.contextmanager
def open_session(
    plan: str,
    workload: Workload,
    settings: Settings,
    plugins: list[Plugin],
    on_progress: ProgressCallback | None = None,
    connect: Connect = on_ray,
    side_files: Sequence[PluginDigest] = (),
    *,
    is_of_models: bool = False,
) -> Iterator[Session]:
    """Opens a new or resumed run, and compacts it if the block ends without an error.

    `plan` is the command that makes the run, such as `run`. `side_files` are the plugins that only the
    sides of a pair load.
    """
    warn_unless_linux()
    settings = continued_in_job(plan, workload, settings)
    location = run_location(open_location(settings.results), settings.name, resume=settings.resume)
    with (
        contextlib.closing(RunWriter(location, resume=settings.resume)) as writer,
        contextlib.ExitStack() as connection,
    ):
        connect = _only_once(connect, connection)
        description = _describe(plan, workload, settings, plugins)
        description.plugins += side_files
        description.model = [] if is_of_models else None
        finished: dict[str, str] = {}
        if writer.previous:
            resuming.check_same_method(location, writer.previous, masked(description))
            with contextlib.ExitStack() as cleanup:
                pools = PoolSet(replace(settings, each_kind=False), plugins, cleanup, connect=connect)
                finished = resuming.jobs_to_keep(
                    writer, workload.cases, plugins, pools.devices, retry_failures=settings.retry_failures
                )
        try:
            writer.begin(description)
            with connection, contextlib.ExitStack() as cleanup:
                pools = PoolSet(settings, plugins, cleanup, connect=connect, writer=writer)
                yield cleanup.enter_context(contextlib.closing(Session(writer, pools, on_progress, finished)))
            writer.finish()
        except FarmError:
            writer.discard_if_empty()
            raise
        except KeyboardInterrupt:
            name = shlex.quote(location.name)
            log.warning("%s keeps what was done; add --resume --name %s to go on", location, name)
            raise


def _only_once(connect: Connect, connection: contextlib.ExitStack) -> Connect:
    """Returns a `Connect` whose callers share one cluster, which stays open until `connection` is closed."""
    opened = functools.cache(lambda address: connection.enter_context(connect(address)))
    return lambda address: contextlib.nullcontext(opened(address))


def _describe(plan: str, workload: Workload, settings: Settings, plugins: list[Plugin]) -> Manifest:
    return Manifest(
        plan=plan,
        farm=build(),
        timing_method=TIMING_METHOD,
        state="running",
        slurm_attempt=slurm_attempt(settings),
        inputs=workload.inputs,
        cases=len(workload.cases),
        planned=0,
        rejected=workload.rejected,
        warnings=workload.warnings,
        settings=replace(settings, results=public_address(settings.results)),
        measurement=settings.measurement(),
        plugins=[PluginDigest(plugin.origin, plugin.digest) for plugin in plugins],
        tuning_db=read_database(settings.tuning_db).digest if settings.tuning_db else None,
        environments={},
    )
