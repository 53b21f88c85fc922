"""Packed and folded weights follow every way of changing the weights, eager and compiled."""

import copy

import pytest
import torch
from torch import nn

import torch_npu


def on_a_side_stream(tensor, new):
    if tensor.is_cpu:
        tensor.copy_(new)
        return
    side = torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        tensor.copy_(new)
    torch.npu.current_stream().wait_stream(side)


def by_optimiser(tensor, new):
    tensor.grad = -new
    torch.optim.SGD([tensor], lr=0.5).step()


def through_fallback(tensor, new):
    with torch_npu.fallback_policy("allow"):
        torch.special.i0(new, out=tensor.data)


WRITES = {
    "in place": lambda tensor, new: tensor.add_(new),
    "data.copy_": lambda tensor, new: tensor.data.copy_(new),
    "from the host": lambda tensor, new: tensor.data.copy_(new.cpu()),
    "data assigned": lambda tensor, new: setattr(tensor, "data", new),
    "one element": lambda tensor, new: tensor.data.view(-1)[1].fill_(7.0),
    "out=": lambda tensor, new: torch.mul(new, 2, out=tensor.data),
    "storage": lambda tensor, new: tensor.untyped_storage().copy_(new.untyped_storage()),
    "set_": lambda tensor, new: tensor.set_(new),
    "compiled": lambda tensor, new: torch.compile(lambda t, n: t.add_(n), backend="npu")(tensor.data, new),
    "side stream": on_a_side_stream,
    "optimiser": by_optimiser,
    "fallback": through_fallback,
}


@pytest.fixture(params=["eager", "compiled"])
def pair(request):
    """A model on the CPU, its twin on the NPU, and a check that they agree, run often enough to pack the weights."""
    reference = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 5)).eval()
    model, x = copy.deepcopy(reference).npu(), torch.randn(2, 3, 4, 4)
    run = torch.compile(model, backend="npu", fullgraph=True) if request.param == "compiled" else model

    def check():
        for _ in range(3):
            torch.testing.assert_close(run(x.npu()).cpu(), reference(x), rtol=1e-4, atol=1e-4)

    with torch.no_grad():
        check()
        yield reference, model, check


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_any_weight_changes_the_result(pair, write):
    reference, model, check = pair
    for name in ("0.weight", "1.running_var", "1.bias", "3.weight"):
        new = torch.rand_like(reference.state_dict()[name]) + 0.5
        write(reference.state_dict(keep_vars=True)[name], new.clone())
        write(model.state_dict(keep_vars=True)[name], new.npu())
        check()


@pytest.mark.parametrize("assign", [False, True])
def test_loading_a_state_dict_changes_the_result(pair, assign):
    reference, model, check = pair
    state = {name: value + 1 for name, value in reference.state_dict().items()}
    reference.load_state_dict(state)
    model.load_state_dict({name: value.npu() for name, value in state.items()}, assign=assign)
    check()


def test_a_new_weight_at_the_address_of_the_old_one_is_packed_anew(pair):
    reference, model, check = pair
    address, new = model[3].weight.data_ptr(), torch.randn(5, 16)
    model[3].weight = None
    reference[3].weight, model[3].weight = nn.Parameter(new), nn.Parameter(new.npu())
    assert model[3].weight.data_ptr() == address
    check()


def test_unchanged_weights_are_not_packed_again(pair):
    *_, check = pair
    counts = []
    for _ in range(2):
        torch_npu.reset_stats()
        with torch_npu.profile() as profile:
            check()
        counts.append(torch_npu.stats()["instructions"] - sum(row.calls for row in profile.rows))
        assert not any(row.instruction.startswith("pack") for row in profile.rows)
    assert counts == [0, 0]
