import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

DRAWS = {
    "rand": lambda: torch.rand(64, device="npu"),
    "randn": lambda: torch.randn(64, device="npu"),
    "randint": lambda: torch.randint(1000, (64,), device="npu"),
    "randperm": lambda: torch.randperm(64, device="npu"),
    "multinomial": lambda: torch.ones(64, device="npu").multinomial(32),
    "dropout": lambda: F.dropout(torch.ones(64, device="npu")),
    "rrelu": lambda: F.rrelu(-torch.ones(64, device="npu"), training=True),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_depend_only_on_the_device_generator(draw):
    host_state = torch.get_rng_state()
    torch.npu.manual_seed(7)
    first, second = draw(), draw()
    torch.npu.manual_seed(7)
    assert torch.equal(draw(), first)
    assert not torch.equal(second, first)
    assert torch.equal(torch.get_rng_state(), host_state)


def test_every_bit_of_the_seed_matters():
    def draw(seed):
        torch.manual_seed(seed)
        return tuple(torch.rand(4, device="npu").tolist())

    assert len({draw(seed) for seed in (0, 1, 2**32, 2**63, -1)}) == 5


def test_state_is_a_seed_and_an_offset():
    torch.manual_seed(5)
    assert torch.npu.get_rng_state().view(torch.int64).tolist() == [5, 0]
    torch.rand(3, device="npu")
    assert torch.npu.default_generators[0].get_offset() > 0
    assert torch.npu.default_generators[1].get_offset() == 0
    assert torch.npu.initial_seed() == 5


def test_restored_state_repeats_the_draws():
    torch.rand(3, device="npu:1")
    states = torch.npu.random.get_rng_state_all()
    expected = torch.rand(3, device="npu:1")
    torch.npu.seed_all()
    torch.npu.set_rng_state_all(states)
    assert torch.equal(torch.rand(3, device="npu:1"), expected)


def test_own_generator_leaves_the_default_alone():
    generator, state = torch.Generator("npu").manual_seed(3), torch.npu.get_rng_state()
    twin = generator.clone_state()
    assert torch.equal(*(torch.randn(5, device="npu", generator=each) for each in (generator, twin)))
    assert torch.equal(torch.npu.get_rng_state(), state)


def test_generator_must_match_the_device():
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type for generator"):
        torch.rand(2, device="npu", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.rand(2, generator=torch.Generator("npu"))


def test_foreign_state_is_refused():
    with pytest.raises(RuntimeError, match="16 bytes"):
        torch.npu.set_rng_state(torch.get_rng_state())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(reentrant):
    x = torch.ones(256, device="npu", requires_grad=True)
    out = checkpoint(F.dropout, x, use_reentrant=reentrant)
    out.sum().backward()
    assert torch.equal(x.grad, out)
