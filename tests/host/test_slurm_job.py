"""Jobs that the small real Slurm of the tests cannot hold, in the form in which scontrol prints them."""

import pytest

from farm.core.errors import FarmError
from farm.host import slurm_job
from farm.host.slurm_job import NodeShare

ARRAY = """JobId=12 ArrayJobId=11 ArrayTaskId=1 JobName=farm
     Nodes=other CPU_IDs=0 Mem=1 GRES=
JobId=11 ArrayJobId=11 ArrayTaskId=2 JobName=farm
   NumNodes=3 NumCPUs=36
     Nodes=g[1-2] CPU_IDs=0-7,64-71 Mem=65536 GRES=gpu:h100:2(IDX:0-1),gpu:1g.10gb:1(IDX:4),nic:1(IDX:0)
     Nodes=c1 CPU_IDs=0-2,9 Mem=0 GRES=
"""


@pytest.mark.parametrize(("types", "gpus"), [("gpu,nic", (3, 0)), ("(null)", (None, None))])
def test_a_task_of_an_array_gets_its_own_cores_and_gpus(monkeypatch, types, gpus):
    answers = {"config": f"GresTypes               = {types}\n", "11": ARRAY, "g[1-2]": "g1\ng2\n"}
    monkeypatch.setattr(slurm_job, "_scontrol", lambda *words: answers[words[-1]])
    monkeypatch.delenv("SLURM_STEP_NUM_TASKS", raising=False)
    monkeypatch.setenv("SLURM_JOB_ID", "11")
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "8(x2),4")  # The job takes one thread of each core.
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    shares = slurm_job.node_shares()
    assert shares == [
        NodeShare("g1", 8, 65536, gpus[0]),
        NodeShare("g2", 8, 65536, gpus[0]),
        NodeShare("c1", 4, 0, gpus[1]),
    ]
    assert ("HIP_VISIBLE_DEVICES" in slurm_job.step_variables(shares[0])) == (gpus[0] is None)
    assert "--whole" in slurm_job.srun_command(shares[0], shares)
    assert "--cpus-per-task=8" in slurm_job.srun_command(shares[0], shares[:2])


def test_outside_a_job_the_error_says_how_to_get_a_script(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(FarmError, match=r"needs an allocation.*farm template farm\.sbatch"):
        slurm_job.job_id()
