"""Finds what the Slurm job of this process holds on each node, and how to start a step that gets all of it."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from farm.core.errors import FarmError
from farm.host.gpus import CUDA_VISIBLE, HIP_VISIBLE, ROCR_VISIBLE
from farm.host.memory import gibibytes

_ANSWER_SECONDS = 120.0
_SHARE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+) GRES=(.*)", re.MULTILINE)
# srun takes most of Slurm's other variables as options, and they describe the whole job or the caller's own step.
_KEPT_VARIABLES = (
    "SLURM_ARRAY_",
    "SLURM_CLUSTER_NAME",
    "SLURM_CONF",
    "SLURM_JWT",
    "SLURM_RESTART_COUNT",
    "SLURM_SPANK_",
    "SLURM_SUBMIT_",
    "SLURM_WORKING_CLUSTER",
)
_GPU_VARIABLES = (CUDA_VISIBLE, HIP_VISIBLE, ROCR_VISIBLE, "GPU_DEVICE_ORDINAL")


@dataclass(frozen=True)
class NodeShare:
    """A NodeShare is what the job holds on one node."""

    name: str
    cpus: int
    mebibytes: int
    """This is 0 if Slurm does not share out memory."""
    gpus: int | None
    """This is None if Slurm does not share out GPUs."""
    component: int | None = None
    """This numbers the part of a heterogeneous job that the node belongs to."""

    def __str__(self) -> str:
        counts = [(self.cpus, "CPU"), (self.gpus, "GPU")]
        parts = [f"{count} {unit}{'s' * (count != 1)}" for count, unit in counts if count is not None]
        parts += [gibibytes(self.mebibytes << 20)] if self.mebibytes else []
        return f"{self.name} ({', '.join(parts)})"


def job_id() -> str:
    """Returns the id of this process's job. Raises `FarmError` if farm cannot start its steps from here."""
    if not (job := os.environ.get("SLURM_JOB_ID", "")).isdecimal():
        raise FarmError(
            "--address slurm needs an allocation; run farm in a script of sbatch, or under salloc. "
            "To get such a script: farm template farm.sbatch > farm.sbatch"
        )
    if (tasks := os.environ.get("SLURM_STEP_NUM_TASKS", "1")) != "1":
        raise FarmError(
            f"srun started {tasks} copies of farm, and each would use the whole job; "
            "leave srun out, as --address slurm reaches every node by itself"
        )
    return job


def origin() -> tuple[str, ...]:
    """Returns where the job was submitted. Clusters that share a disk or a bucket give out the same ids."""
    return tuple(os.environ.get(name, "") for name in ("SLURM_CLUSTER_NAME", "SLURM_SUBMIT_HOST"))


def restart_count() -> int:
    """Returns how many times the job has been requeued."""
    count = os.environ.get("SLURM_RESTART_COUNT", "")
    return int(count) if count.isdecimal() else 0


def node_shares() -> list[NodeShare]:
    """Asks Slurm what the job holds. Its variables tell the GPUs and the memory of one node at most."""
    job, shares = job_id(), []
    has_gpus = re.search(r"^GresTypes\s*=.*\bgpu\b", _scontrol("show", "config"), re.MULTILINE)
    for record in re.split(r"^(?=JobId=)", _scontrol("--details", "show", "job", job), flags=re.MULTILINE):
        component = re.match(rf"JobId=\d+ HetJobId={job} HetJobOffset=(\d+)", record)
        if not component and not record.startswith(f"JobId={job} "):
            continue  # The id of an array also lists its other tasks.
        usable = iter(_cpus_per_node(f"_HET_GROUP_{component[1]}" if component else ""))
        for names, cpu_ids, mebibytes, resources in _SHARE.findall(record):
            spans = [span.split("-") for span in cpu_ids.split(",")]
            cpus = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
            gpus = sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)?:(\d+)(?=[(,]|$)", resources)))
            shares += [
                NodeShare(
                    name,
                    min(cpus, next(usable, cpus)),
                    int(mebibytes),
                    gpus if has_gpus else None,
                    int(component[1]) if component else None,
                )
                for name in (
                    _scontrol("show", "hostnames", names).split() if "[" in names else names.split(",")
                )
            ]
    if not shares:
        raise FarmError(f"the Slurm job {job} holds no node, so it is not running")
    return shares


def _cpus_per_node(suffix: str) -> list[int]:
    """Expands a list such as `8(x2),4`. Unlike the ids of the CPUs, it leaves out threads that the job forgoes."""
    text = os.environ.get(f"SLURM_JOB_CPUS_PER_NODE{suffix}", "")
    return [
        int(cpus) for cpus, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text) for _ in range(int(times or 1))
    ]


def srun_command(share: NodeShare, all_shares: Sequence[NodeShare]) -> list[str]:
    """Returns the words that run a command as one task, with all that the job holds on that node."""
    # A count of CPUs keeps a site's default binding from narrowing the task to one core. But if the job's nodes
    # have different counts, Slurm 22.05 then gives the step too few.
    is_even = all(other.cpus == share.cpus for other in all_shares if other.component == share.component)
    return [
        *("srun", f"--jobid={job_id()}", "--job-name=farm", "--export=ALL", "--mpi=none", "--overlap"),
        *([f"--het-group={share.component}"] if share.component is not None else []),
        *(
            "--nodes=1",
            "--ntasks=1",
            f"--nodelist={share.name}",
            f"--cpus-per-task={share.cpus}" if is_even else "--whole",
            "--mem=0",
        ),
        # Slurm refuses a count per node that is above the least of the job's nodes, so this is a total.
        f"--gpus={share.gpus}" if share.gpus else "--gres=none",
    ]


def step_variables(share: NodeShare) -> dict[str, str]:
    """Returns the environment for srun. It names no GPU, since those of this node are not those of the step's."""
    return {
        name: value
        for name, value in os.environ.items()
        if (name.startswith(_KEPT_VARIABLES) or not name.startswith(("SLURM_", "SRUN_")))
        and (share.gpus is None or name not in _GPU_VARIABLES)
    }


def _scontrol(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["scontrol", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FarmError(f"--address slurm needs Slurm's scontrol and srun: {error}") from None
    if done.returncode:
        raise FarmError(f"scontrol {' '.join(arguments)} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
