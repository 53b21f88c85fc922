import pytest
import torch
from torch import nn


def test_empty_has_the_requested_layout():
    assert torch.empty(2, 3, 4, 5, device="npu", memory_format=torch.channels_last).stride() == (60, 1, 15, 3)
    gapped = torch.empty_strided((2, 3), (10, 2), dtype=torch.int16, device="npu")
    assert (gapped.stride(), gapped.untyped_storage().nbytes()) == ((10, 2), 30)
    assert torch.empty(0, 3, device="npu").cpu().shape == (0, 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.empty(-1, device="npu"), "negative dimension"),
        (lambda: torch.empty_strided((2,), (-1,), device="npu"), "Negative strides"),
        (lambda: torch.empty_strided((2, 2), (1,), device="npu"), "dimensionality"),
        (lambda: torch.empty(2**40, 2**40, device="npu"), "overflow"),
        (lambda: torch.empty(2, device="npu", pin_memory=True), "pinned"),
        (lambda: torch.empty(2, device="npu").set_(torch.empty(2).untyped_storage()), "different device"),
    ],
)
def test_bad_arguments_are_reported(make, message):
    with pytest.raises(RuntimeError, match=message):
        make()


def test_resize_keeps_contents_and_views():
    tensor = torch.arange(6).to("npu:1")
    view = tensor[2:4]
    tensor.resize_(100, 100)
    assert tensor.flatten()[:6].tolist() == [0, 1, 2, 3, 4, 5]
    assert view.tolist() == [2, 3]
    assert tensor.untyped_storage().device == torch.device("npu:1")


def test_resize_changes_strides_only_when_asked():
    tensor = torch.empty(3, 2, device="npu").t()
    assert tensor.resize_(2, 3).stride() == (1, 2)
    assert tensor.resize_(1, 2, 3, 4, memory_format=torch.channels_last).stride() == (24, 1, 8, 2)


def test_set_shares_and_then_drops_storage():
    base, other = torch.arange(12).npu(), torch.empty(0, dtype=torch.int64, device="npu")
    assert other.set_(base.untyped_storage(), 1, (2, 2), (4, 1)).tolist() == [[1, 2], [5, 6]]
    assert other.set_(base).is_set_to(base)
    assert other.set_().untyped_storage().nbytes() == 0
    assert base.tolist() == list(range(12))


def test_efficient_zeros_read_as_zeros():
    assert torch._efficientzerotensor((2, 2), device="npu").clone().tolist() == [[0, 0], [0, 0]]


def test_lazy_clone_is_copied_when_written():
    original = torch.arange(3).npu()
    clone = original._lazy_clone()
    clone[:1].copy_(torch.tensor([9]))
    assert (original.tolist(), clone.tolist()) == ([0, 1, 2], [9, 1, 2])


def test_moving_a_module_keeps_weights_tied():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    weight = model[1].weight = model[0].weight
    for device in ("npu", "npu:1", "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == torch.device(device).type
