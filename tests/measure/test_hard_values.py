"""Kernels that are wrong only on values that models produce are refused, and honest ones are not."""

import pytest
import torch
import torch.nn.functional as F

from farm.core.settings import Settings
from farm.kernels.devices.cpu.device import Cpu
from farm.measure.case_inputs import CaseInputs
from farm.measure.workspace import Workspace
from farm.store.cache.folder import Cache
from registry import Unsupported, implementation, problem
from registry.implementations import temporary_registrations
from tests.checks import only_case
from tests.contestants import rows_in_turns


@pytest.fixture
def row_of(tmp_path):
    def measure(line, name, **options):
        settings = Settings(threads=torch.get_num_threads(), min_time=0, max_time=0, min_samples=1, **options)
        workspace = Workspace(device=Cpu(settings, 8 << 30), settings=settings, cache=Cache(tmp_path))
        case = CaseInputs(only_case(line), workspace, seed=0)
        return rows_in_turns(case, workspace, [name])[0]

    with temporary_registrations():
        yield measure
    torch.set_grad_enabled(True)


@pytest.fixture
def judge(row_of):
    def run(inputs, reference, kernel, settings=(), **declared):
        problem(inputs=inputs, name="mine", **declared)(reference).implementation(kernel, name="kernel")
        return row_of("mine", "kernel", **dict(settings))

    return run


def rows():
    return torch.randn(12, 40)


def half_rows():
    return torch.randn(12, 40).half()


def uniform():
    return torch.rand(12, 40)


def labelled():
    return torch.randn(12, 40), torch.randint(40, (12,))


def scattered():
    return torch.randn(12, 8), torch.randperm(12), torch.randn(12, 8)


def masked():
    return torch.randn(12, 40), torch.rand(12, 40) < 0.7


def distributions():
    return torch.randn(12, 40).log_softmax(-1), torch.randn(12, 40).softmax(-1)


def weighted():
    return torch.randn(12, 40), torch.ones(40)


def routed():
    return torch.randn(256, 4), torch.randn(256, 8)


def softmax(x):
    return x.softmax(-1)


def softmax_by_halves(x):
    first = x[:, :20].amax(-1, keepdim=True)
    peak = x.amax(-1, keepdim=True)
    total = (x[:, :20] - first).exp().sum(-1, keepdim=True) * (first - peak).exp()
    return (x - peak).exp() / (total + (x[:, 20:] - peak).exp().sum(-1, keepdim=True))


def softmax_from_zero(x):
    powers = (x - x.amax(-1, keepdim=True).clamp(min=0)).exp()
    return powers / powers.sum(-1, keepdim=True)


def rms_norm(x):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def one_pass_variance(x):
    return x.square().mean(-1) - x.mean(-1).square()


def added_once(table, index, values):
    out = table.clone()
    out[index] += values
    return out


def masked_mean(x, mask):
    return (x * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def by_expert(x, scores, capacity=None):
    experts = scores.argmax(-1)
    places = F.one_hot(experts, 8).cumsum(0).gather(1, experts[:, None])
    return x * (1 + experts[:, None]) * (places <= (capacity or len(x)))


def divergence(log_q, p):
    return F.kl_div(log_q, p, reduction="none").sum(-1)


WRONG = {
    "large values": (rows, softmax, lambda x: x.exp() / x.exp().sum(-1, keepdim=True)),
    "outliers": (
        half_rows,
        rms_norm,
        lambda x: (x.float() * ((x * x).float().mean(-1, keepdim=True) + 1e-6).rsqrt()).half(),
    ),
    "a large mean": (rows, lambda x: x.var(-1, correction=0), one_pass_variance),
    "all negative values": (rows, softmax, softmax_from_zero),
    "both signs": (uniform, lambda x: x.relu(), lambda x: x.clone()),
    "zeros": (rows, lambda x: x.abs(), lambda x: x * x / x.abs()),
    "rows of zeros": (rows, lambda x: F.normalize(x), lambda x: x / x.norm(dim=-1, keepdim=True)),
    "masked logits of -inf": (rows, softmax, softmax_by_halves),
    "labels of -100": (
        labelled,
        lambda x, y: F.cross_entropy(x, y),
        lambda x, y: F.cross_entropy(x, y, reduction="sum") / len(y),
    ),
    "repeated indices": (scattered, lambda t, i, v: t.index_add(0, i, v), added_once),
    "rows that are all False": (masked, masked_mean, lambda x, m: (x * m).sum(-1) / m.sum(-1)),
    "probabilities of zero": (distributions, divergence, lambda q, p: (p * (p.log() - q)).sum(-1)),
    "weights that have left": (weighted, lambda x, w: x.tanh() * w, lambda x, w: x.tanh()),
    "skewed routing": (routed, by_expert, lambda x, scores: by_expert(x, scores, 80)),
}


@pytest.mark.parametrize("values", WRONG)
def test_a_kernel_is_refused_with_the_name_of_the_values_that_show_its_fault(judge, values):
    row = judge(*WRONG[values])
    assert (row["status"], row["values"]) == ("mismatch", "hard") and "median_us" not in row
    assert row["message"].startswith(f"wrong on {values}")


@pytest.mark.parametrize("off", [{"settings": {"values": "plain"}}, {"values": "plain"}])
def test_plain_values_let_it_pass_and_the_row_says_so(judge, off):
    row = judge(*WRONG["large values"], **off)
    assert (row["status"], row["values"]) == ("ok", "plain")


@pytest.mark.parametrize("domain", [{"x": (0, 1)}, lambda x: x.min() >= 0])
def test_values_outside_the_domain_do_not_count(judge, domain):
    row = judge(*WRONG["both signs"], domain=domain)
    assert (row["status"], row["values"]) == ("ok", "hard")


def test_values_inside_the_domain_still_count(judge):
    assert judge(*WRONG["zeros"], domain={"x": (-10, 10)})["status"] == "mismatch"


def test_a_domain_that_names_no_input_is_an_error(judge):
    row = judge(*WRONG["zeros"], domain={"y": (0, 1)})
    assert row["status"] == "error" and "its inputs are x" in row["message"]


def declining(x):
    if not x.abs().max() < 20 or x.max() < -5:
        raise Unsupported("it takes small logits only")
    return x.exp() / x.exp().sum(-1, keepdim=True)


def symmetric():
    x = torch.randn(16, 16)
    return x + x.T


def last_write_differs(table, index, values):
    return table.index_copy(0, index.flip(0), values.flip(0))


HONEST = {
    "a slight error": (rows, lambda x: x * 3, lambda x: x * (3.0006 if x.abs().max() > 20 else 3)),
    "a kink at zero": (rows, lambda x: (x > 0) * (1 + x), lambda x: (x >= 0) * (1 + x)),
    "a tie": (rows, lambda x: x.argmax(-1), lambda x: 39 - x.flip(-1).argmax(-1)),
    "a symmetric input": (symmetric, lambda x: x @ x, lambda x: x @ x.T),
    "a triangle": (lambda: torch.rand(16, 16).tril(), lambda x: x @ x, lambda x: x.tril() @ x.tril()),
    "an undefined reference": (uniform, lambda x: x.sqrt(), lambda x: x.abs().sqrt()),
    "another base": (rows, softmax, lambda x: (x * 1.4426950408889634 * 0.6931471805599453).softmax(-1)),
    "a far tail": (rows, lambda x: x.sigmoid(), lambda x: (1 + (x / 2).tanh()) / 2),
    "a clean refusal": (rows, softmax, declining),
    "an order of writes": (scattered, lambda t, i, v: t.index_copy(0, i, v), last_write_differs),
}


@pytest.mark.parametrize("reason", HONEST)
def test_a_kernel_that_may_rightly_differ_passes(judge, reason):
    row = judge(*HONEST[reason])
    assert (row["status"], row["values"]) == ("ok", "hard"), row["message"]


def test_a_hidden_nan_is_only_noted(judge):
    row = judge(rows, lambda x: x.relu(), lambda x: x.where(x > 0, 0.0))
    assert row["status"] == "ok" and "a NaN in x does not reach the output" in row["message"]


def test_pytorchs_own_kernel_is_the_yardstick_and_gets_plain_values(row_of):
    assert row_of("gemm -m 8 -n 8 -k 8", "torch")["values"] == "plain"


def test_unused_slots_of_a_paged_cache_must_not_reach_the_answer(row_of):
    def attend(q, k_cache, v_cache, table, lengths):
        k, v = (cache[table].flatten(1, 2).transpose(1, 2) for cache in (k_cache, v_cache))
        scores = q[:, :, None] @ k.mT / q.shape[-1] ** 0.5
        unused = torch.arange(k.shape[2]) >= lengths[:, None, None, None]
        return (scores.masked_fill(unused, -torch.inf).softmax(-1) @ v)[:, :, 0]

    implementation("paged_attention", name="kernel")(lambda case, target: attend)
    line = "paged_attention --batch 2 --heads 2 --kv_heads 2 --kv_len 7 --head_dim 8 --page_size 4 --dtype float32"
    assert row_of(line, "kernel")["message"].startswith("wrong on NaN in the unused slots")


def test_a_row_does_not_claim_hard_values_that_never_ran(judge):
    row = judge(lambda: torch.randint(9, (12, 40)), lambda x: x * 2, lambda x: x + x)
    assert (row["status"], row["values"]) == ("ok", "plain")
