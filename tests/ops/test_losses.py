import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 37)])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.filterwarnings("error:An output with one or more elements was resized")
def test_elementwise_losses(parity, shape, reduction):
    def apply(x, target):
        return F.mse_loss(x, target, reduction=reduction), F.smooth_l1_loss(x, target, reduction=reduction, beta=0.7)

    parity(apply, torch.randn(shape), torch.randn(shape))


def test_a_negative_beta_is_refused(refused):
    refused(lambda x: F.smooth_l1_loss(x, x, beta=-1), torch.randn(3))
