"""Makes the jobs of a judge. Each carries its texts, under the paths that they have in the run."""

from collections.abc import Mapping
from typing import Any

from farm.commands.judge.submissions import Submission
from farm.commands.judge.texts import problem_name
from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob, Job
from farm.core.manifest import ANSWERS, PROBLEMS
from farm.core.settings import Settings
from farm.core.tasks import JudgeAnswer
from farm.engine.examining import ExamineProblem
from farm.kernels.plugin_sources import Plugin, plugin_of_set
from farm.kernels.problem_sets.files import SetFiles

# Time limits are meant for answers. A busy machine must not make a slot or a problem look broken.
_LEAST_CANARY_SECONDS, _LEAST_PROBLEM_SECONDS = 120.0, 15.0
_CANARY_PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x + x

def get_inputs():
    return [torch.randn(8, 64)]
"""


def problem_path(op: str) -> str:
    """Returns where a problem's text is in the run."""
    return f"{PROBLEMS}/{op}.py"


def answer_path(op: str, submission: Submission) -> str:
    """Returns where an answer's text is in the run. --solutions reads its folder under the same names."""
    return f"{ANSWERS}/{submission.name}/{op}.py"


def canary_job() -> Job:
    """Returns the job that tests a slot, and makes it load what every answer needs."""
    job = _examining(problem_name(_CANARY_PROBLEM), _CANARY_PROBLEM, _LEAST_CANARY_SECONDS)
    job.cost = 0.0
    return job


def examining_job(op: str, problem: str, settings: Settings) -> Job:
    """Returns the job that analyses a problem. Its id is the problem's name."""
    return _examining(op, problem, max(settings.timeout, settings.first_call_timeout, _LEAST_PROBLEM_SECONDS))


def stand_in_case(op: str) -> dict[str, str]:
    """Returns the fields that the rows of a broken problem have in place of a case's."""
    return {"key": op.rpartition("_")[2], "op": op, "direction": "fwd", "dtype": "", "command": op}


def answer_job(
    submission: Submission, case: Mapping[str, Any], settings: Settings, task: JudgeAnswer, run: str
) -> CaseJob:
    """Returns the job that judges an answer. Its id is the answer's name.

    `case` is the value of the problem's examining job, and `run` is the address of the run.
    """
    op = case["op"]
    return CaseJob(
        id=submission.name,
        task=task,
        plugins=(
            _plugin(problem_path(op), submission.problem, is_solution=False),
            _plugin(answer_path(op, submission), submission.solution, is_solution=True),
        ),
        candidate=Candidate(settings.backend[0], submission.name),
        count=1,
        file=f"{run}/{problem_path(op)}",
        line=1,
        position=submission.number,
        **case,
    )


def _examining(op: str, problem: str, seconds: float) -> Job:
    plugin = _plugin(problem_path(op), problem, is_solution=False)
    return Job(id=op, task=ExamineProblem(op=op, seconds=seconds), plugins=(plugin,))


def _plugin(path: str, text: str, *, is_solution: bool) -> Plugin:
    folder, _, name = path.rpartition("/")
    return plugin_of_set(SetFiles(path, folder, {name: text}, are_solutions=is_solution))
