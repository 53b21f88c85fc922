"""What an op computes when it runs on the CPU. tests/package/test_fallback_policy.py covers whether it may."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_npu


def test_results_keep_the_cpus_strides_and_the_inputs_device(cpu_only_ops):
    host = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    result = cpu_only_ops.twice(host.to("npu:1"))
    assert (result.device, result.stride()) == (torch.device("npu:1"), host.stride())
    assert torch.equal(result.cpu(), host * 2)


def test_arguments_that_share_memory_still_do(same_as_cpu, cpu_only_ops):
    same_as_cpu(lambda x: cpu_only_ops.add_one_then_read(x[20:60:3], x[30:]), torch.randn(100))
    same_as_cpu(lambda x: cpu_only_ops.add_one_then_read(x[41:50], x.view(torch.int64)[19:]), torch.arange(100).int())


def test_result_that_is_a_view_stays_one(cpu_only_ops):
    base = torch.arange(40).npu()
    tail = cpu_only_ops.tail(base[30:])
    assert (tail.data_ptr(), tail.tolist()) == (base[31:].data_ptr(), list(range(31, 40)))


def test_overlap_checks_still_apply():
    x = torch.rand(8, dtype=torch.complex64).npu()
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.tan(x[1:], out=x[:-1])


def test_out_arguments_are_resized_or_written_in_place(same_as_cpu):
    def compute(x, table):
        out = x.new_empty(0)
        assert torch.histc(x, 5, out=out) is out
        torch.histc(x, 4, out=table[1:5, 2])
        return out

    same_as_cpu(compute, torch.randn(50), torch.randn(6, 6))


def test_mode_writes_to_out_arguments(same_as_cpu):
    same_as_cpu(lambda x: torch.mode(x, out=(x.new_empty(0), x.new_empty(0))), torch.tensor([[1, 2, 2], [3, 3, 4]]))


def test_expanded_tensor_can_be_filled(same_as_cpu):
    same_as_cpu(lambda x: x[1].expand(3, 4).fill_(2), torch.randn(2, 4))


def test_lists_of_tensors_are_read_and_written(same_as_cpu):
    def step(weight, gradient):
        weight.grad = gradient
        optimizer = torch.optim.AdamW([weight], fused=True)
        optimizer.step()
        return optimizer.state[weight]["exp_avg"]

    same_as_cpu(step, torch.randn(5), torch.randn(5))


def test_conjugate_operands_are_honoured(same_as_cpu):
    a, b = torch.randn(2, 4, 4, dtype=torch.complex128)
    same_as_cpu(lambda a, b: (a.mH @ b, torch.linalg.solve(a, b, left=False), torch.linalg.svdvals(a.conj())), a, b)


def test_factories_land_on_the_requested_device():
    indices = torch.tril_indices(3, 3, device="npu:1")
    assert indices.device == torch.device("npu:1")
    assert torch.equal(indices.cpu(), torch.tril_indices(3, 3))


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(3), nn.InstanceNorm2d(3, track_running_stats=True)], ids=type)
def test_running_statistics_are_updated(norm):
    x, on_device = torch.randn(4, 3, 5, 5) + 2, copy.deepcopy(norm).npu()
    torch.testing.assert_close(on_device(x.npu()).cpu(), norm(x))
    torch.testing.assert_close(on_device.state_dict(), norm.state_dict(), check_device=False)


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
def test_convolution_has_gradients(same_as_cpu, convolve):
    def gradients(*inputs):
        leaves = [tensor.requires_grad_() for tensor in inputs]
        return torch.autograd.grad(convolve(*leaves, stride=2, padding=1).square().sum(), leaves)

    same_as_cpu(gradients, torch.randn(2, 3, 6, 6), torch.randn(3, 3, 3, 3), torch.randn(3), rtol=1e-4, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*nested tensors is in prototype")
@pytest.mark.parametrize("hooked", [False, True], ids=["fused layers", "separate ops"])
@torch.no_grad()
def test_transformer_encoder_takes_a_padding_mask(hooked):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    if hooked:
        encoder.layers[0].register_forward_hook(lambda *_: None)
    x, padding = torch.randn(3, 5, 8), torch.arange(5) >= torch.tensor([[5], [2], [4]])
    expected = encoder(x, src_key_padding_mask=padding)
    torch.testing.assert_close(encoder.npu()(x.npu(), src_key_padding_mask=padding.npu()).cpu(), expected)
    assert hooked or not torch_npu.stats()["fallbacks"]


def test_cpu_autocast_does_not_reach_the_kernel():
    x = torch.randn(8, 8)
    with torch.autocast("cpu"):
        actual = torch.linalg.matrix_exp(x.npu())
    torch.testing.assert_close(actual.cpu(), torch.linalg.matrix_exp(x))


def test_op_without_a_cpu_kernel_is_named(cpu_only_ops):
    with pytest.raises(NotImplementedError, match=r"cpu_only::nowhere.*no CPU kernel"):
        cpu_only_ops.nowhere(torch.ones(1).npu())


def test_result_that_the_device_cannot_hold_is_refused():
    with pytest.raises(NotImplementedError, match="not quantized"):
        torch.quantize_per_tensor(torch.ones(2).npu(), 0.1, 0, torch.qint8)
