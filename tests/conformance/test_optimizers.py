"""Each configuration of PyTorch's `optim_db`, looped, with foreach ops and fused, takes the CPU's steps."""

import copy

import pytest
import torch
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves

import torch_npu

# SparseAdam is tested with the sparse tensors.
CASES = [
    pytest.param(info, form, id=f"{info.name}-{form}")
    for info in optim_db
    for form in ("looped", *(form for form in info.supported_impls if form in ("foreach", "fused")))
    if not info.only_supports_sparse_grads
]


def train(info, settings, device, dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = [(5, 7), (3, 2), (1, 4)] if info.name == "Muon" else [(5, 7), (3,), (), (2, 1, 300)]
    targets = [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]
    weights = [torch.nn.Parameter(torch.randn(shape, generator=generator).to(device, dtype)) for shape in shapes]
    optimizer = info.optim_cls(weights, **copy.deepcopy(settings))

    def closure():
        optimizer.zero_grad()
        loss = sum((weight - target).cosh().mean() for weight, target in zip(weights, targets, strict=True))
        loss.backward()
        return loss

    for _ in range(5):
        optimizer.step(closure)
    state = [] if info.step_requires_closure else tree_leaves(optimizer.state_dict()["state"])
    return [value.detach().cpu() for value in [*weights, *state] if torch.is_tensor(value)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("info", "form"), CASES)
def test_optimizer_matches_the_cpu(info, form, dtype):
    tolerance = {"Muon": 1e-2, "LBFGS": 2e-3}.get(info.name, 1e-5)  # Muon iterates in bfloat16.
    for given in info.optim_inputs_func(device="cpu", dtype=dtype):
        settings = given.kwargs | ({} if form == "looped" else {form: True})
        if form == "looped" and "foreach" in info.supported_impls:
            settings["foreach"] = False
        if form == "foreach" and any(map(torch.is_tensor, tree_leaves(settings))):
            continue  # PyTorch takes those only with capturable=True.
        expected = train(info, settings, "cpu", dtype)
        with torch_npu.fallback_policy("error"):
            actual = train(info, settings, "npu", dtype)
        torch.testing.assert_close({given.desc: actual}, {given.desc: expected}, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("fused", [False, True])
def test_gradient_scaler_skips_a_step_that_overflows_and_adapts(fused):
    def history(device):
        weight = torch.nn.Parameter(torch.linspace(-1, 1, 70).to(device))
        optimizer = torch.optim.Adam([weight], 0.1, fused=fused)
        scaler = torch.amp.GradScaler(device, init_scale=1024, growth_interval=2)
        steps = []
        for factor in (1, torch.inf, 1, 1, torch.nan, 1):
            optimizer.zero_grad()
            scaler.scale(weight.square().sum() + weight[69] * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            steps.append((scaler.get_scale(), weight.detach().cpu().clone()))
        return steps

    with torch_npu.fallback_policy("error"):
        actual = history("npu")
    assert [scale for scale, _ in actual] == [1024, 512, 512, 1024, 512, 512]
    torch.testing.assert_close(actual, history("cpu"))
