import pytest
import torch
import torch.nn.functional as F

OPS = {
    "add": torch.add,
    "add_": torch.Tensor.add_,
    "matmul": torch.matmul,
    "cat": lambda a, b: torch.cat([a, b]),
    "linear": F.linear,
    "conv": lambda a, b: F.conv1d(a[None], b[..., None]),
    "solve": torch.linalg.solve,
    "out": lambda a, b: torch.sin(a, out=b),
}


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
@pytest.mark.parametrize("devices", [("npu", "cpu"), ("cpu", "npu"), ("npu:0", "npu:1")], ids="+".join)
def test_mixing_devices_is_refused_and_the_device_still_works(op, devices):
    with pytest.raises(RuntimeError, match=r"same device|should be the same"):
        op(*(torch.eye(3).to(device) for device in devices))
    assert (torch.ones(2).npu() + 1).tolist() == [2, 2]


def test_host_scalars_may_be_read(cpu_only_ops):
    x, scalar = torch.ones(2).npu(), torch.tensor(2.0)
    assert (scalar * x).tolist() == [2, 2]
    assert cpu_only_ops.add(scalar, x).tolist() == [3, 3]


def test_host_scalars_may_not_be_written(cpu_only_ops):
    with pytest.raises(RuntimeError, match="same device"):
        cpu_only_ops.add_one_then_read(torch.tensor(1.0), torch.ones(2).npu())


def test_host_indices_may_index_a_device_tensor(same_as_cpu):
    def gather_and_scatter(x):
        x[torch.tensor([True, False, True])] = 5.0
        return x[torch.tensor([2, 1])]

    same_as_cpu(gather_and_scatter, torch.randn(3, 4))


def test_device_indices_may_not_index_a_host_tensor():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3)[torch.tensor([0, 1]).npu()]
