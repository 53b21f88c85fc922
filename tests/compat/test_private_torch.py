import pytest
import torch

from torch_npu.compat.private_torch import constant_under_compile, private_use_backend_name


def test_device_holds_the_private_use_slot():
    assert private_use_backend_name() == "npu"


def test_constant_mark_is_the_one_that_pytorch_sets():
    assert vars(constant_under_compile(lambda: 0)) == vars(torch.compiler.assume_constant_result(lambda: 0))


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_byteswap_works_on_either_device(device):
    tensor = torch.tensor([0x0102, 0x0304], dtype=torch.int16).to(device)
    tensor.untyped_storage().byteswap(torch.int16)
    assert tensor.tolist() == [0x0201, 0x0403]
