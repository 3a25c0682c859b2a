"""Runs farm's own search on a simulated device whose times are those of a recording."""

import tempfile
from pathlib import Path
from typing import Any

from recordings import Recording, Values

from farm.core.environment import Environment
from farm.core.manifest import Manifest
from farm.core.trials import CONFIRM
from farm.store.database.formats import ENCODERS
from farm.tuning.case_outcome import Outcome
from farm.tuning.entries import entry_of
from farm.tuning.outcomes import outcomes_of
from farm.tuning.run_logs import finished_logs
from tests.simulated_search import Simulation, gemm_case

_CASE = gemm_case(64)
_LUCKY_FACTOR = 0.5


class RecordedDevice(Simulation):
    """A RecordedDevice gives each config its recorded time, or with noise a random one of its recorded samples."""

    def __init__(self, recording: Recording, seed: int, *, has_noise: bool = False) -> None:
        super().__init__(
            recording.knobs,
            lambda _, /, **config: recording.times[recording.values_of(config)],
            where=recording.where,
            seed=seed,
        )
        self._recording, self._seed, self._has_noise = recording, seed, has_noise

    def _sampler(self, config: dict[str, Any], time_us: float) -> Any:
        samples = self._has_noise and self._recording.samples.get(self._recording.values_of(config))
        return (lambda: self._random.choice(samples)) if samples else lambda: time_us

    def search(self, trials: int, database: str | None = None) -> Outcome:
        """Tunes the recorded kernel. `database` is the text of an earlier tuning database to start from."""
        with tempfile.TemporaryDirectory() as folder:
            settings = {}
            if database:
                (file := Path(folder, "earlier.json")).write_text(database)
                settings["start_from"] = str(file)
            (outcome,) = self.tune([_CASE], trials=trials, seed=self._seed, **settings).values()
        assert outcome.trials.total <= trials, "the search took more trials than it was given"
        return outcome

    def score(self, trials: int, database: str | None = None) -> float:
        """Returns the recorded time of the config that farm reports, over the best."""
        winner = self.search(trials, database).winner
        return self._recording.score(self._recording.values_of(winner.config) if winner else None)

    def database(self, trials: int) -> str:
        """Tunes the recorded kernel, and returns the text of its tuning database, as that of another device."""
        self.target = "cpu:earlier"
        self.search(trials)
        manifest = Manifest(
            settings=self.settings,
            environments={"": Environment(target=self.target, device="X")},
            inputs=[],
            state="finished",
            created="2025-01-01T00:00:00+00:00",
            planned=1,
            rejected=[],
        )
        found = outcomes_of(finished_logs(self.rows, self.settings), manifest)
        entries = [entry for outcome in found if (entry := entry_of(outcome, manifest))]
        return ENCODERS["json"](entries).decode()


class _Twins(Simulation):
    """Both of its configs have the same samples. The second is lucky in the search, so it is always confirmed."""

    def __init__(self, recording: Recording, values: Values, seed: int) -> None:
        super().__init__({"copy": [0, 1]}, lambda _, copy: recording.times[values], seed=seed)
        self._samples = recording.samples[values]

    def _race(self, job: Any) -> Any:
        self._is_confirming = job.stage == CONFIRM
        return super()._race(job)

    def _sampler(self, config: dict[str, Any], time_us: float) -> Any:
        if self._is_confirming:
            return lambda: self._random.choice(self._samples)
        return lambda: time_us * (_LUCKY_FACTOR if config["copy"] else 1)


def wins_against_itself(recording: Recording, values: Values, seed: int) -> bool:
    """Returns whether farm's confirmation finds a config to be faster than itself."""
    twins = _Twins(recording, values, seed)
    (outcome,) = twins.tune([_CASE], seed=seed).values()
    assert outcome.confirmation, "the twin was never confirmed"
    return outcome.is_win
