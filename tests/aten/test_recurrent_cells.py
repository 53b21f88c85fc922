import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import torch_npu


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("bias", [True, False])
def test_outputs_and_gradients_match_the_cpu(kind, bias):
    def run(module, x):
        output = module(x)[0]
        with torch.inference_mode():
            inferred = module(x)[0]
        return output, inferred, torch.autograd.grad(output.square().sum(), list(module.parameters()))

    module, x = kind(3, 4, num_layers=2, bias=bias, bidirectional=True), torch.randn(5, 2, 3)
    torch.testing.assert_close(run(copy.deepcopy(module).npu(), x.npu()), run(module, x), check_device=False)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("batch", "bias"), [(0, True), (1, True), (7, True), (7, False)])
def test_results_have_the_same_bits_with_and_without_gradients(kind, dtype, batch, bias):
    module = kind(5, 37, num_layers=2, bias=bias, bidirectional=True).to("npu", dtype)
    x = (torch.randn(4, batch, 5) * 9).to("npu", dtype)
    with torch.no_grad():
        inferred = module(x)
    torch.testing.assert_close(inferred, module(x), rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "name"), [(nn.LSTMCell, "npu::_lstm_step"), (nn.GRUCell, "npu::_gru_step")])
def test_a_cell_is_one_op_without_gradients(kind, name):
    cell, x = kind(3, 4).npu(), torch.randn(2, 3).npu()
    with torch.no_grad(), torch_npu.profile() as profile:
        cell(x)
    assert name in str(profile)
    assert "aten::sigmoid" not in str(profile)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_transforms_see_through_a_cell_with_no_gradients(kind):
    def run(cell, x):
        def step(x):
            return cell(x)[0]

        with torch.no_grad(), forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(step(forward_ad.make_dual(x, x))).tangent
        return tangent, torch.func.jvp(step, (x,), (x,)), torch.func.grad(lambda x: step(x).sum())(x)

    cell, x = kind(3, 4).requires_grad_(False), torch.randn(2, 3)
    torch.testing.assert_close(run(copy.deepcopy(cell).npu(), x.npu()), run(cell, x), check_device=False)


def test_gates_of_the_wrong_shape_are_refused():
    gates, state = torch.ones(2, 6).npu(), torch.ones(2, 2).npu()
    with pytest.raises(RuntimeError, match="needs 4 gates"):
        torch.ops.aten._thnn_fused_lstm_cell(gates, gates, state)
