import pytest
import torch
import torch.nn.functional as F


def test_out_of_range_index_raises_and_the_device_recovers(same_as_cpu):
    table = torch.randn(7, 3)
    with pytest.raises(IndexError, match=r"(?i)index"):
        F.embedding(torch.tensor([2, 40]).npu(), table.npu()).cpu()
    same_as_cpu(F.embedding, torch.tensor([6, 0]), table)


def test_reading_freed_storage_is_a_fault_and_not_a_crash():
    tensor = torch.ones(8).npu()
    tensor.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="NPU fault"):
        tensor.cpu()
    assert torch.ones(1).npu().item() == 1
