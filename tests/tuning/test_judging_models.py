"""The judge on real calls in this process, with winners that are chosen for what they do there."""

import itertools
import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

import farm
from farm.core.settings import Settings
from farm.kernels.plugins import plugins_loaded
from farm.models import model_under_test
from farm.models.agreement import difference, outputs_of
from farm.models.findings import CaptureCalls
from farm.stats.race_rule import RaceRule
from farm.tuning.model_judge import Judge
from farm.tuning.model_runners import InThisProcess
from tests.command_line import ROOT
from tests.databases import entry

X, WIDE, NARROW = 10 * torch.randn(4, 8), torch.randn(8, 16), torch.randn(8, 5)


@pytest.fixture(autouse=True)
def simulated_clock(monkeypatch):
    """Lets time pass only in sleeps, and by 1 us for each reading, so that a busy machine changes no verdict."""
    now = 0.0

    def advance(seconds):
        nonlocal now
        now += seconds

    monkeypatch.setattr(time, "sleep", advance)
    monkeypatch.setattr(time, "perf_counter", lambda: advance(1e-6) or now)


@pytest.fixture(autouse=True)
def slow_default(monkeypatch):
    """PyTorch's own product takes 2 ms here."""

    def slowed(a, b):
        time.sleep(0.002)
        return torch.mm(a, b, out=a.new_empty(len(a), b.shape[1]))

    monkeypatch.setattr(model_under_test, "_PAIRS", RaceRule(15, 15, 15, 1.0, 0.01, drops_losers=False))
    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        plugins_loaded([str(ROOT / "tests/plugins/products.py")]),
    ):
        library.impl("mm", slowed, "CPU")
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        yield
        torch.set_num_threads(threads)


pytestmark = pytest.mark.filterwarnings(
    "ignore:.*Overriding a previously registered kernel", "ignore:Warning only once"
)


def winner(weight, implementation):
    (command,) = farm.capture(lambda: X @ weight).commands
    return entry(command, implementation=implementation, default_us=2000.0)


def judged(call, *winners):
    judge = Judge([InThisProcess(call, "model")], SimpleNamespace(settings=Settings()), "cpu", winners)
    (gain,) = judge.gains()
    return gain, [judge.dropped.get(entry.key) for entry in winners]


@pytest.mark.parametrize(
    ("implementation", "cause"),
    [
        ("slow", "no faster inside"),
        ("clipped", "wrong on the model's own values"),
        ("raising", "ZeroDivision"),
    ],
)
def test_a_winner_that_does_not_serve_the_model_is_dropped_alone(implementation, cause):
    gain, (kept, dropped) = judged(
        lambda: (X @ WIDE, X @ NARROW), winner(WIDE, "plain"), winner(NARROW, implementation)
    )
    assert kept is None
    assert cause in dropped
    assert (gain.winners, gain.pairs) == (1, 15)
    assert 1 < gain.low <= gain.speedup <= gain.high


def test_an_error_that_the_model_amplifies_drops_its_winner():
    exact = X @ NARROW
    winners = winner(WIDE, "plain"), winner(NARROW, "biased")
    _, causes = judged(lambda: (X @ WIDE, X @ NARROW - 0.99 * exact), *winners)
    assert causes == [None, "it changes the model's outputs"]


def test_with_no_winner_left_nothing_is_promised():
    gain, causes = judged(lambda: X @ WIDE, winner(NARROW, "plain"))
    assert (gain.speedup, gain.low, gain.high, gain.pairs) == (1, 1, 1, 0)
    assert causes == ["farm.apply matched no call to it"]


def test_a_winner_is_dropped_if_the_whole_call_pays_for_it_elsewhere():
    def call():
        started = time.perf_counter()
        result = X @ WIDE
        if time.perf_counter() - started < 0.002:
            time.sleep(0.006)
        return result

    assert judged(call, winner(WIDE, "plain"))[1] == ["the whole call was slower with the winners"]


def test_a_model_that_samples_is_compared_on_the_same_draws_and_leaves_the_random_state():
    before = torch.get_rng_state()
    assert judged(lambda: torch.multinomial((X @ WIDE).abs(), 9), winner(WIDE, "plain"))[1] == [None]
    assert torch.equal(before, torch.get_rng_state())


@pytest.fixture
def graph(monkeypatch):
    """A graph during whose capture a wait raises, as it does on a GPU."""

    class Graph:
        is_capturing = False

        def capture_begin(self):
            Graph.is_capturing = True

        def capture_end(self):
            Graph.is_capturing = False

        def replay(self):
            pass

    def synchronize():
        assert not Graph.is_capturing, "operation not permitted when stream is capturing"

    monkeypatch.setattr(model_under_test, "gpus_in_use", list)
    monkeypatch.setattr("farm.inputs.capture.copies.gpus_in_use", list)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: Graph.is_capturing)
    return Graph()


def test_a_model_that_replays_a_graph_is_told_to_turn_graphs_off(graph):
    replay = type(graph).replay
    with pytest.raises(farm.FarmError, match=r"^model: .* tune it with graphs off"):
        InThisProcess(lambda: (X @ WIDE, graph.replay()), "model").run_step(
            SimpleNamespace(settings=Settings()), CaptureCalls()
        )
    assert type(graph).replay is replay


@pytest.mark.parametrize("capturing_call", [1, 2])
def test_the_judge_never_waits_in_a_capture_that_a_model_begins_late(graph, capturing_call):
    calls = []

    def call():
        calls.append(result := X @ WIDE)
        if len(calls) == capturing_call:
            graph.capture_begin()
            X @ WIDE
            graph.capture_end()
        return result

    gain, (cause,) = judged(call, winner(WIDE, "plain"))
    assert "graphs off" in cause and "graphs off" in gain.message
    assert gain.speedup is None and not graph.is_capturing


def test_outputs_differ_in_value_in_form_and_in_what_is_not_finite():
    def compared(a, b):
        return difference(outputs_of(a), outputs_of(b))

    mask = torch.tensor([1.0, -torch.inf])
    assert compared({"a": mask, "b": ["text", 3]}, {"a": mask, "b": ["text", 3]}) == (0, 0)
    assert compared([mask, "text", 3], [1.5 * mask, "other", 4]) == (0.5, 2)
    assert compared(mask, torch.tensor([1.0, torch.nan])).error == compared(mask, mask[:1]).error == torch.inf
    assert compared(mask, mask.abs()).error == torch.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fills", [[-1e4], [-1e9], [-1e9, -2e9], [-1e4, -1e30]])
def test_fills_hide_no_difference_between_the_scores_beside_them(dtype, fills):
    scores = torch.randn(16, 64, generator=torch.Generator().manual_seed(0))
    mask = torch.tensor([*fills, 0.0, 0.0] * 32)[:64]
    wanted, got = ([(factor * scores + mask).to(dtype)] for factor in (1, 1.5))
    assert difference(wanted, got).error == pytest.approx(0.5, abs=0.02)


CHANGES = "it changes the model's outputs"
ROWS = torch.eye(4, 8).bfloat16()
# Each row of scores begins with an exact tie for the highest score.
SCORES = torch.tensor([2.0, 2.0, -2.0, -1.0, 0.0, 1.0]).repeat(8, 1).bfloat16()


def judged_in_16_bits(call, implementation):
    (command,) = farm.capture(lambda: ROWS @ SCORES).commands
    gain, (cause,) = judged(call, entry(command, implementation=implementation, default_us=2000.0))
    return cause, gain.message


def generate(choose):
    """Each step's scores depend on the token before, so one changed token changes all that follow."""
    tokens = [torch.zeros(4, dtype=torch.long)]
    for _ in range(3):
        scores = ROWS @ SCORES.roll(2 * int(tokens[-1][0]), 1)
        tokens.append(torch.as_tensor(choose(scores)))
    return torch.stack(tokens)


CHOOSERS = [
    lambda scores: scores.argmax(-1),
    lambda scores: torch.max(scores, -1).indices,
    lambda scores: scores.float().numpy().argmax(-1),
]


@pytest.mark.parametrize("choose", CHOOSERS)
def test_rounding_may_turn_a_near_tie_and_a_coarser_error_may_not(choose):
    cause, note = judged_in_16_bits(lambda: generate(choose), "rounded_up")
    assert cause is None and "near ties" in note
    assert judged_in_16_bits(lambda: generate(choose), "tilted")[0] == CHANGES


def test_a_winner_that_is_a_little_wrong_only_in_a_later_layer_is_dropped():
    call = lambda: [(size * ROWS @ SCORES)[:, 1:].argmax(-1) for size in (1, 8)]  # noqa: E731
    assert judged_in_16_bits(call, "drifting")[0] == "it is wrong on the model's own values"
    assert judged_in_16_bits(call, "plain")[0] is None


def test_rounding_may_not_decide_between_scores_that_are_all_close():
    close = (100 + SCORES / 2).bfloat16()
    assert judged_in_16_bits(lambda: (ROWS @ close).argmax(-1), "rounded_up")[0] == CHANGES


def test_scores_that_changed_drop_a_winner_although_the_tokens_did_not():
    exact = X @ NARROW
    call = lambda: (X @ NARROW - 0.99 * exact).masked_fill(exact < 0, -1e9).argmax(-1).tolist()  # noqa: E731
    assert judged(call, winner(NARROW, "biased"))[1] == [CHANGES]
    assert judged(call, winner(NARROW, "plain"))[1] == [None]


def test_an_output_that_changes_by_itself_does_not_excuse_the_others():
    serials = itertools.count()
    assert judged_in_16_bits(lambda: (next(serials), generate(CHOOSERS[0])), "tilted")[0] == CHANGES
    assert judged_in_16_bits(lambda: (next(serials), generate(CHOOSERS[0])), "plain")[0] is None


@pytest.mark.parametrize("result", [None, "done", True, object()])
def test_nothing_is_kept_if_nothing_could_be_compared(result):
    _, (cause,) = judged(lambda: (X @ WIDE, result)[1], winner(WIDE, "plain"))
    assert "nothing that could be compared" in cause


def test_outputs_are_found_in_a_dataclass_and_in_a_namespace():
    @dataclass
    class Answer:
        inner: object

    assert judged(lambda: Answer(SimpleNamespace(logits=X @ WIDE)), winner(WIDE, "plain"))[1] == [None]
