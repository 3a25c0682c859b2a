"""The bytes, FLOPs and distributions of cases whose work depends on indices or on a length."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from farm.kernels.input_values import Inputs
from registry import ParseError
from registry.problems.analysis import analyse
from registry.problems.recurrent import StepsAsBatch
from registry.problems.tally import Tally
from tests.checks import check, only_case


def gather(op, table, index, last=""):
    if op == "embedding":
        return f"""aten::embedding "[{table}, {index}]" "['float', 'long int']" "[[8, 1], [1]]" "['', '']" """
    types = "['float', 'Scalar', 'long int']"
    return f"""aten::{op} "[{table}, [], {index}]" "{types}" "[[8, 1], [], {last}]" "['', '0', '']" """


@pytest.mark.parametrize(
    ("line", "size"),
    [
        (gather("embedding", [1000, 8], [3]), 2 * 96 + 24),
        (gather("embedding", [2, 8], [3]), 64 + 96 + 24),
        (gather("index_select", [1000, 8], [3], [1]), 2 * 96 + 24),
        (gather("gather", [1000, 8], [3, 8], [8, 1]), 2 * 96 + 192),
    ],
)
def test_a_gather_counts_only_what_it_reads(line, size):
    assert only_case(line).bytes() == size


def test_a_bag_in_a_problem_counts_only_its_rows():
    def setup(device):
        given = torch.zeros(2, 3, dtype=torch.long, device=device), torch.zeros(1000, 8, device=device)
        return torch.nn.functional.embedding_bag, given

    assert 6 * 32 < analyse(setup, backward=False).bytes < 400


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (torch.nn.LSTM, {"batch_first": True, "proj_size": 3}),
        (torch.nn.GRU, {"bidirectional": True}),
        (torch.nn.RNN, {"bias": False}),
    ],
)
def test_steps_as_a_batch_keep_shapes_and_work(layer, options):
    model, x = layer(4, 6, 2, device="meta", **options), torch.empty(3, 2, 4, device="meta")

    def traced():
        with torch.no_grad(), FlopCounterMode(display=False) as counter, Tally() as tally:
            output, state = model(x)
        shapes = [tensor.shape for tensor in (output, *(state if layer is torch.nn.LSTM else [state]))]
        return shapes, counter.get_total_flops(), tally.moved_bytes()

    stepwise = traced()
    with StepsAsBatch():
        assert traced() == stepwise


@pytest.mark.parametrize("backward", [False, True])
def test_a_very_long_sequence_is_analysed_at_once(backward):
    def setup(device):
        assert device == "meta"
        model = torch.nn.GRU(4, 4, device=device).requires_grad_(False)
        return lambda x: model(x.view_as(x)), torch.empty(10**6, 1, 4, device=device)

    assert analyse(setup, backward=backward).flops == (1 + backward) * 10**6 * 2 * 2 * 4 * 12


MOE = "routed_moe --tokens 256 --hidden 8 --intermediate 8 --experts 32 --dtype float32"
PAGED = "paged_attention --batch 4 --heads 2 --kv_heads 1 --kv_len 24 --head_dim 8 --page_size 4"
ROWS = "take_rows --rows 256 --picks 256 --width 4 --mode add --dtype float32"


def drawn(line):
    return Inputs(only_case(line), torch.device("cpu"), 0).tensors


def test_skew_moves_the_work_to_the_first_items():
    even, skewed = (drawn(line)[1].topk(2).indices.flatten().bincount() for line in (MOE, f"{MOE} --skew 1"))
    assert even.max() < 32 and skewed[0] > 80
    assert drawn(f"{PAGED} --skew 1")[4].tolist() == [24, 12, 8, 6]
    assert drawn(f"{ROWS} --skew 2")[1].bincount()[0] > 128
    assert only_case("grouped_mm -m 22 --groups 3 --skew 1") == only_case("grouped_mm --sizes 12,6,4")


@pytest.mark.parametrize("line", [MOE, PAGED, ROWS])
def test_a_skewed_case_is_right_and_has_its_own_key(line):
    even, skewed = only_case(line), only_case(f"{line} --skew 2")
    assert even == only_case(f"{line} --skew 0") and "skew" not in even.command()
    assert even.key != skewed.key == only_case(skewed.command()).key
    assert (skewed.bytes() < even.bytes()) == (line != ROWS)
    check(skewed)


@pytest.mark.parametrize(
    "line", ["routed_moe --skew -1", "grouped_mm --sizes 1,2 --skew 1", "take_rows --mode put --skew 1"]
)
def test_an_impossible_skew_is_refused(line):
    with pytest.raises(ParseError, match="skew"):
        only_case(line)
