"""Chooses the config that a serving engine's file holds at each token count, from tuning runs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from farm.core.candidate import Candidate, config_text
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.manifest import Manifest
from farm.core.serving import (
    SERVING_ENGINES,
    SHARED_KNOB,
    Config,
    RequestedFile,
    ServingEngine,
    ServingKernel,
    entry_for,
    parse_name,
)
from farm.core.status import MISMATCH
from farm.core.trials import NO_DEFAULT, UNCONFIRMED, WIN
from farm.exporters._serving_folder import TunedFile
from farm.store.runs.reading import StoredRun
from farm.tuning.case_outcome import Outcome
from farm.tuning.outcomes import outcomes_of
from farm.tuning.run_logs import finished_logs

_WRONG = "it gave a wrong answer on some case"


@dataclass(frozen=True)
class TunedLayer:
    """A TunedLayer holds the configs of one MoE layer or product, by token count and with the knobs' names."""

    asked: Sequence[RequestedFile]
    """SGLang may ask for two files of one layer. They have the same cases."""
    configs: dict[int, Config]
    wrong: Sequence[Config]

    def tuned_file(self, kernel: ServingKernel) -> TunedFile:
        """Returns what one of the layer's files holds, whether or not the log asked for it."""
        first = self.asked[0]
        assert first.installation
        name = first.layer_name.removesuffix(".json") + ("_down.json" if kernel == "moe_down" else ".json")
        entries = {count: entry_for(kernel, config) for count, config in sorted(self.configs.items())}
        winners = sum(config != first.present[count] for count, config in self.configs.items())
        expendable = [entry_for(kernel, config) for config in (*first.present.values(), *self.wrong)]
        file = replace(first, kernel=kernel, name=name)
        return TunedFile(file, first.installation, entries, winners, set(map(config_text, expendable)))

    @property
    def needs_down_file(self) -> bool:
        """Returns whether SGLang, given only the first file, would run another second product than was checked."""
        present = self.asked[0].present
        ships_down_file = any(entry_for("moe_down", old) != entry_for("moe", old) for old in present.values())
        for count, config in self.configs.items():
            loaded = entry_for("moe_down", present[count]) if ships_down_file else entry_for("moe", config)
            if entry_for("moe_down", config) != loaded | {SHARED_KNOB: config[SHARED_KNOB]}:
                return True
        return False


@dataclass(frozen=True)
class _Tuning:
    """A _Tuning is what one run found for one layer."""

    manifest: Manifest
    asked: list[RequestedFile]
    outcomes: dict[int, list[Outcome]]
    """Each token count has an outcome for each kind of device that measured it."""


def tuned_layers(runs: Sequence[StoredRun], engine: ServingEngine) -> list[TunedLayer]:
    """Returns the layers that the runs tuned. A config that any of the runs found wrong is in none of them."""
    tunings: defaultdict[str, list[_Tuning]] = defaultdict(list)
    wrong: defaultdict[bool, list[Config]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.manifest.created, reverse=True):
        found, found_wrong = _read_run(run, engine)
        for tuning in found:
            tunings[tuning.asked[0].layer_name].append(tuning)
        for is_product, config in found_wrong:
            wrong[is_product].append(config)
    layers = [_choose(own, wrong[own[0].asked[0].kernel == "block_fp8"]) for own in tunings.values()]
    if not any(layers):
        raise FarmError("nothing to export: no file has a right config for each of its token counts")
    return [layer for layer in layers if layer]


def _read_run(run: StoredRun, engine: ServingEngine) -> tuple[list[_Tuning], list[tuple[bool, Config]]]:
    """Returns the run's layers, and the configs that it found wrong, each with whether it is a product's."""
    layers: defaultdict[str, list[RequestedFile]] = defaultdict(list)
    for file in _requested_files(run, engine):
        layers[file.layer_name].append(file)
    rows, manifest = run.rows().to_pylist(), run.manifest
    by_key = defaultdict(list)
    for outcome in outcomes_of(finished_logs(rows, manifest.settings), manifest):
        by_key[outcome.key].append(outcome)
    tunings = [
        _Tuning(manifest, asked, {count: by_key[key] for count, key in asked[0].keys.items()})
        for asked in layers.values()
    ]
    outcomes = [outcome for tuning in tunings for own in tuning.outcomes.values() for outcome in own]
    if not any(outcome.tuned_us for outcome in outcomes):
        if any(outcome.interpreted for outcome in outcomes):
            raise FarmError(
                f"nothing to export: {run.location} ran under Triton's interpreter, "
                "which checks answers but ranks nothing; tune on the GPU that the log names"
            )
        raise FarmError(f"nothing to export: {run.location} has timed no case; farm show says why")
    if (state := run.state) != "finished":
        log.warning("%s is %s; only what it has confirmed is exported", run.location, state)
    present = {key: file.present[count] for file, *_ in layers.values() for count, key in file.keys.items()}
    # A row without knobs is one of the present choice.
    wrong = [
        (row["op"] == "scaled_mm", Candidate.in_row(row).config or present.get(row["key"]))
        for row in rows
        if row["status"] == MISMATCH and row["implementation"] == engine
    ]
    return tunings, [(is_product, config) for is_product, config in wrong if config]


def _requested_files(run: StoredRun, engine: ServingEngine) -> list[RequestedFile]:
    if not run.is_tuning:
        raise FarmError(f"{run.location} was made by farm {run.manifest.plan}; export takes farm tune's")
    if not (every_file := run.manifest.config_files):
        raise FarmError(f"{run.location} tuned no serving engine; give farm tune a log and --model-config")
    if not (files := [file for file in every_file if file.engine == engine]):
        other = every_file[0].engine
        raise FarmError(
            f"{run.location} tuned {SERVING_ENGINES[other]}'s kernels, and not {SERVING_ENGINES[engine]}'s; "
            f"pass --format {other}"
        )
    for file in files:
        if not (file.keys and parse_name(file.name, engine)):
            raise FarmError(f"{run.location} is damaged: {file.name!r} is not a config file with cases")
        if not file.installation or not all(map(file.present.get, file.keys)):
            raise FarmError(f"{run.location} stopped before it asked {SERVING_ENGINES[engine]}; tune again")
    return files


def _choose(tunings: Sequence[_Tuning], wrong: list[Config]) -> TunedLayer | None:
    """Takes the newest winner of each token count, or else the present choice. The newest run is first."""
    file = tunings[0].asked[0]
    # A winner was checked over a range that depends on the other token counts, and with one release's kernel.
    alike = [tuning for tuning in tunings if _conditions(tuning) == _conditions(tunings[0])]
    if len(alike) < len(tunings):
        log.warning("%s: an older run is left out: it had other cases or another release", file.name)
    configs, left_out = {}, Counter[str]()
    for count in file.keys:
        reasons = [
            (outcome, _reason_against(outcome, tuning, count, wrong))
            for tuning in alike
            for outcome in tuning.outcomes[count]
            if outcome.verdict == UNCONFIRMED or (outcome.verdict in (WIN, NO_DEFAULT) and outcome.winner)
        ]
        winners = [outcome.winner.config for outcome, reason in reasons if outcome.winner and not reason]
        left_out.update(reason for _, reason in reasons if reason)
        configs[count] = winners[0] if winners else file.present[count]
    for reason, number in left_out.items():
        log.warning("%s: %s left out: %s", file.name, counted(number, "winner"), reason)
    faults = {count: cause for tuning in alike for count, cause in tuning.asked[0].wrong_present.items()}
    for count, config in configs.items():
        if config in wrong or (count in faults and config == file.present[count]):
            message = "%s is left out: nothing won at %s, and the present choice is at fault: %s"
            log.warning(message, file.name, counted(count, "token"), faults.get(count, _WRONG))
            return None
    return TunedLayer(tunings[0].asked, configs, wrong)


def _conditions(tuning: _Tuning) -> object:
    file = tuning.asked[0]
    release = file.installation and (file.installation.version, file.installation.triton_version)
    return file.keys, file.present, release


def _reason_against(outcome: Outcome, tuning: _Tuning, count: int, wrong: list[Config]) -> str | None:
    file, winner = tuning.asked[0], outcome.winner
    has_all_checks = (outcome.checked_calls or 0) >= tuning.manifest.settings.winner_checks
    if not winner or outcome.verdict == UNCONFIRMED or not has_all_checks:
        return "the run stopped before it was confirmed and checked"
    if (winner.backend, winner.implementation) != ("eager", file.engine):
        return f"it is not {SERVING_ENGINES[file.engine]}'s own kernel"
    if winner.config in wrong:
        return _WRONG
    if winner.config != file.checked.get(count):
        return "it did not pass at both ends of the token counts that it would serve"
    only_down = all(asked.kernel == "moe_down" for asked in tuning.asked)
    if only_down and entry_for("moe", winner.config) != entry_for("moe", file.present[count]):
        return "it needs another first file than the one that the server loads"
    return None
