"""Random ops draw from the right distributions. The seeds are fixed, so no test is flaky."""

import pytest
import scipy.stats as stats
import torch
import torch.nn.functional as F

import torch_npu

COUNT = 40000


def empty(dtype=torch.float32):
    return torch.empty(COUNT, dtype=dtype, device="npu")


CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
    "normal": (lambda x: x.normal_(1, 2), stats.norm(1, 2)),
    "normal of tensors": (lambda x: torch.normal(x.fill_(1), x * 3), stats.norm(1, 3)),
    "log_normal": (lambda x: x.log_normal_(0, 0.5), stats.lognorm(0.5)),
    "exponential": (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
    "cauchy": (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
    "gamma below 1": (lambda x: torch._standard_gamma(x.fill_(0.4)), stats.gamma(0.4)),
    "gamma": (lambda x: torch._standard_gamma(x.fill_(5)), stats.gamma(5)),
    "beta": (lambda x: torch.distributions.Beta(x.fill_(2), x + 1).sample(), stats.beta(2, 3)),
    "rrelu": (lambda x: F.rrelu(x.fill_(-1), 0.1, 0.3, training=True), stats.uniform(-0.3, 0.2)),
}
WEIGHTS = torch.tensor([0.0, 1, 5, 0, 2, 0])
CATEGORIES = stats.rv_discrete(values=(range(6), WEIGHTS.numpy() / 8))
DISCRETE = {
    "bernoulli": (lambda x: x.bernoulli_(0.3), stats.bernoulli(0.3)),
    "bernoulli of a tensor": (lambda x: x.fill_(0.8).bernoulli(), stats.bernoulli(0.8)),
    "dropout": (lambda x: F.dropout(x.fill_(0.75), 0.25), stats.bernoulli(0.75)),
    "geometric": (lambda x: x.geometric_(0.2), stats.geom(0.2)),
    "randint": (lambda x: torch.randint(-3, 9, x.shape, device="npu"), stats.randint(-3, 9)),
    "poisson": (lambda x: torch.poisson(x.fill_(3.5)), stats.poisson(3.5)),
    "poisson above 10": (lambda x: torch.poisson(x.fill_(40)), stats.poisson(40)),
    "multinomial": (lambda x: WEIGHTS.npu().multinomial(COUNT, replacement=True), CATEGORIES),
    "multinomial of rows": (lambda x: WEIGHTS.npu().expand(COUNT, 6).multinomial(1), CATEGORIES),
    "multinomial without replacement": (lambda x: WEIGHTS.npu().expand(COUNT, 6).multinomial(3)[:, 0], CATEGORIES),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws_pass_kolmogorov_smirnov(name, dtype):
    draw, law = CONTINUOUS[name]
    assert stats.kstest(draw(empty(dtype)).cpu().double(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws_have_the_right_frequencies(name):
    draw, law = DISCRETE[name]
    values, counts = draw(empty()).cpu().unique(return_counts=True)
    assert (law.pmf(values) > 0).all()
    assert abs(counts.cumsum(0).numpy() / COUNT - law.cdf(values)).max() < 0.01


def test_half_uniform_never_reaches_its_open_end():
    assert empty(torch.bfloat16).uniform_().max() < 1


@pytest.mark.parametrize(("low", "high"), [(-(2**63), 2**63 - 1), (-(2**62), 2**63 - 1), (0, 2**63 - 1)])
def test_integers_cover_wide_ranges(low, high):
    drawn = torch.randint(low, high, (COUNT,), device="npu").cpu()
    assert low <= drawn.min() < low + (high - low) // 100
    assert high - (high - low) // 100 < drawn.max() < high


def test_permutations_are_complete_and_differ():
    first, second = (torch.randperm(1000, device="npu") for _ in range(2))
    assert first.sort().values.tolist() == list(range(1000))
    assert first.eq(second).sum() < 10


def test_draws_follow_the_seed_and_not_the_strides():
    generator = torch.Generator("npu")
    draws = [
        out.normal_(generator=generator.manual_seed(7)) for out in (empty().view(200, 200), empty().view(200, 200).t())
    ]
    assert torch.equal(*draws)
    assert abs(torch.corrcoef(torch.stack([draws[0].flatten(), empty().normal_(generator=generator)]))[0, 1]) < 0.02


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.tensor([0.5, -0.1]).npu().multinomial(1),
        lambda: torch.tensor([[0.5, 0.5], [0, 0]]).npu().multinomial(1),
        lambda: torch.tensor([0.5, torch.nan]).npu().multinomial(2),
        lambda: torch.tensor([1.5]).npu().bernoulli(),
    ],
)
def test_bad_probabilities_fault_and_say_what_is_required(draw):
    draw()
    with pytest.raises(RuntimeError, match="requires that probabilities are"):
        torch_npu.stats()
