"""Takes kernels through a worker's steps in the test's own process."""

from farm.core.candidate import Candidate
from farm.measure.contestant import ContestantSpec, Finish, Prepare, Rivals
from farm.measure.local_contestant import LocalContestant
from farm.measure.turns import take_turns
from farm.stats.pair_rule import PairRule
from farm.stats.steady_rule import SteadyRule


def rows_in_turns(case, workspace, names):
    """Checks and times one or two eager implementations of the case, and returns their rows."""
    rivals = Rivals.IN_THIS_PROCESS if names[1:] else Rivals.NONE
    contestants = []
    for name in names:
        spec = ContestantSpec(candidate=Candidate("eager", name), rivals=rivals)
        contestants.append(LocalContestant(case, spec, workspace))
        contestants[-1].perform(Prepare())
    rule = PairRule(workspace.settings) if names[1:] else SteadyRule.of(workspace.settings)
    for contestant, sample_set in take_turns(contestants, rule).items():
        contestant.perform(Finish(sample_set))
    return [contestant.row for contestant in contestants]
