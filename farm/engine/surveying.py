"""Asks the slots what their serving engine is and chooses, and refuses a run that would not serve the log's server."""

from dataclasses import dataclass, replace

import msgspec

from farm.core.errors import FarmError, log
from farm.core.jobs import Job
from farm.core.serving import SERVING_ENGINES, Config, RequestedFile
from farm.core.status import OK
from farm.engine.pool_set import PoolSet
from farm.engine.survey_task import Survey, SurveyServingEngine
from farm.engine.unstored_jobs import collect_with_values
from farm.inputs.serving.planned import UNKNOWN_DEVICE
from farm.inputs.workload import Workload
from farm.kernels.triton.installed import is_interpreter_on

_FNUZ_TARGET = "rocm:gfx942"


@dataclass(frozen=True)
class Surveyed:
    """A Surveyed holds the requested files with their installation and present configs, for one kind of device."""

    kind: str
    target: str
    files: list[RequestedFile]
    starts: dict[tuple[str, str], list[Config]]
    """These are the shipped configs to start from, by a file's kernel and a case's key."""

    @property
    def is_interpreted(self) -> bool:
        """Returns whether the slots are CPUs, on which the kernels can only be checked."""
        return self.target.startswith("cpu")


def survey(pools: PoolSet, workload: Workload, starts: int = 0) -> Surveyed:
    """Raises `FarmError` unless the slots have the serving engine, and the GPU that the files name or no GPU."""
    files, commands = workload.config_files, {case.key: case.command for case in workload.cases}
    if len(engines := sorted({file.engine for file in files})) > 1:
        raise FarmError(
            f"the input asks for files of {' and '.join(engines)}; give each one's log to a run of its own"
        )
    title = SERVING_ENGINES[files[0].engine]
    log.info("asking the installed %s for its present configs", title)
    own = {key: commands[key] for file in files for key in file.keys.values()}
    job = Job(id="survey", task=SurveyServingEngine(files=tuple(files), commands=own, starts=starts))
    replies = collect_with_values(pools.devices(), [job], None)
    if len(replies) > 1:
        kinds = " and ".join(sorted(row["kind"] for _, row, _ in replies))
        raise FarmError(
            f"a config file is for one kind of GPU, and the cluster has {kinds}; choose with --kind"
        )
    ((_, row, value),) = replies
    if row["status"] != OK:
        raise FarmError(f"cannot use {title} on {row['kind']} ({row['status']}): {row['message']}")
    if (found := msgspec.convert(value, Survey)).refusal:
        raise FarmError(found.refusal)
    surveyed = Surveyed(row["kind"], row["target"], [], {})
    if is_interpreter_on() and not surveyed.is_interpreted:
        raise FarmError("with TRITON_INTERPRET set, a GPU tunes nothing; unset it, or add --device cpu")
    for file, facts in zip(files, found.files, strict=True):
        named = file if surveyed.is_interpreted else _for_device(file, facts.device_name)
        present = dict(zip(file.keys, facts.present, strict=True))
        surveyed.files.append(replace(named, installation=facts.installation, present=present))
        for key, configs in zip(file.keys.values(), facts.starts, strict=True):
            surveyed.starts[file.kernel, key] = configs
    if row["target"] == _FNUZ_TARGET and any(_lacks_fnuz(file, commands) for file in files):
        raise FarmError("these fp8 cases have NVIDIA's format, which this GPU lacks; add --kind gfx942")
    return surveyed


def _lacks_fnuz(file: RequestedFile, commands: dict[str, str]) -> bool:
    """The cases were made before the GPU was known, and a log's name for it may not show that it is an MI300."""
    is_fp8 = (file.dtype or "").startswith("fp8")
    return is_fp8 and not all("fnuz" in commands[key] for key in file.keys.values())


def _for_device(file: RequestedFile, device_name: str) -> RequestedFile:
    """Names a file that no log has named, and refuses one that names another GPU."""
    is_family = (file.engine, file.kernel) == ("vllm", "moe") and "H200" in device_name.split("_")
    spelled = "NVIDIA_H200" if is_family else device_name  # vLLM's MoE has one file for every kind of H200.
    if not file.device_name:
        return replace(file, device_name=spelled, name=file.name.replace(UNKNOWN_DEVICE, spelled))
    if file.device_name not in (spelled, device_name):
        raise FarmError(
            f"the log is of the GPU {file.device_name}, but this run is on {spelled}, so the server would not "
            f"gain from {file.name}. Run farm on the server's kind of GPU."
        )
    return file
