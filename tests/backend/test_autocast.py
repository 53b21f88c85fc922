import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("lower", [torch.float16, torch.bfloat16])
def test_each_policy_picks_cudas_dtype(lower):
    full = torch.rand(4, 4).npu()
    half = full.to(lower)
    with torch.autocast("npu", dtype=lower):
        assert F.linear(full, full).dtype == lower
        assert torch.einsum("ij,jk", full, half).dtype == lower
        assert half.exp().dtype == torch.float32
        assert half.softmax(0).dtype == torch.float32
        assert half.sum(dtype=lower).dtype == lower
        assert torch.addcmul(half, half, half).dtype == lower
        assert torch.dot(half[0], full[0]).dtype == torch.float32
        assert half.relu().dtype == lower


def test_doubles_integers_and_host_tensors_are_left_alone():
    host = torch.rand(4, 4)
    with torch.npu.amp.autocast():
        assert (host @ host).dtype == torch.float32
        assert (host.double().npu() @ host.double().npu()).dtype == torch.float64
        assert host.long().npu().sum().dtype == torch.int64


def test_binary_cross_entropy_is_refused():
    x = torch.rand(3).npu()
    with torch.autocast("npu"), pytest.raises(RuntimeError, match="unsafe to autocast"):
        F.binary_cross_entropy(x, x)


def test_grad_scaler_steps_with_unscaled_gradients():
    weight = torch.ones(2, 2, device="npu", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.npu.amp.GradScaler(init_scale=8.0)
    with torch.autocast("npu"):
        loss = (torch.ones(1, 2, device="npu") @ weight).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert torch.equal(weight.cpu(), torch.full((2, 2), 0.75))
