import copy

import pytest
import torch
from torch import nn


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


def test_gates_of_the_wrong_shape_are_refused():
    gates, state = torch.ones(2, 6).npu(), torch.ones(2, 2).npu()
    with pytest.raises(RuntimeError, match="needs 4 gates"):
        torch.ops.aten._thnn_fused_lstm_cell(gates, gates, state)
