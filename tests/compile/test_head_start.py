"""The device starts a compiled graph as soon as its input is uploaded. Only the time may show that."""

import time

import pytest
import torch
from torch import nn

import torch_npu
from torch_npu._C import testing


@pytest.fixture
def served():
    """A model and its compiled form, which the device has come to expect after an upload."""
    layers = [nn.Embedding(50, 32), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 4)]
    model = nn.Sequential(*layers).to("npu")
    compiled = torch.compile(model, backend="npu")
    with torch_npu.sanitize(False), torch_npu.schedule("eager"), torch.no_grad():
        before = testing.head_starts_used()
        for _ in range(500):
            compiled(upload(torch.randint(50, (8,)))).cpu()
            if testing.head_starts_used() > before:
                break
        else:
            assert torch.npu.get_device_properties(0).multi_processor_count == 1, "Only one thread excuses this."
        yield model, compiled


def upload(x):
    x = x.to("npu")
    time.sleep(0.003)
    return x


def test_each_new_input_gives_its_own_result(served):
    model, compiled = served
    inputs = [torch.randint(50, (8,)) for _ in range(10)]
    results = [compiled(upload(x)).cpu() for x in inputs]
    torch.testing.assert_close(results, [model(x.to("npu")).cpu() for x in inputs])


@pytest.mark.parametrize(
    "change",
    [
        lambda model, x: x.copy_(x.flip(0)),
        lambda model, x: model[1].weight.mul_(2),
        lambda model, x: model[0].weight.copy_(torch.randn(50, 32)),
        lambda model, x: setattr(model[1], "bias", nn.Parameter(model[3].bias)),
        lambda model, x: torch.npu.empty_cache(),
    ],
    ids=["input", "weight", "uploaded weight", "other parameter", "emptied cache"],
)
def test_a_change_between_the_upload_and_the_call_is_seen(served, change):
    model, compiled = served
    x = upload(torch.arange(8))
    change(model, x)
    torch.testing.assert_close(compiled(x).cpu(), model(x).cpu())
