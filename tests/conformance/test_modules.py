"""The modules of PyTorch's `module_db` give the CPU's outputs, gradients and buffers, in training and in evaluation."""

import copy

import pytest
import torch
from opinfo_sweep import moved
from torch.nn.utils.rnn import PackedSequence
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map

import torch_npu

SAMPLES = 8
# See exceptions.toml.
FALLS_BACK = {"nn.CTCLoss", "nn.FractionalMaxPool2d", "nn.FractionalMaxPool3d", "nn.MultiLabelMarginLoss"}


def on_device(value, device):
    return value.to(device) if isinstance(value, PackedSequence) else moved(value, device)


def evaluate(module, given, device):
    module = copy.deepcopy(module).to(device)
    is_packed = lambda value: isinstance(value, PackedSequence)  # noqa: E731
    args, kwargs = tree_map(lambda value: on_device(value, device), (given.args, given.kwargs), is_leaf=is_packed)
    results = [result for result in tree_leaves(module(*args, **kwargs)) if torch.is_tensor(result)]
    if outputs := [result for result in results if result.requires_grad]:
        leaves = [*tree_leaves((args, kwargs)), *module.parameters()]
        inputs = [leaf for leaf in leaves if getattr(leaf, "requires_grad", False)]
        seeds = [(torch.arange(out.numel()) % 5 / 4 + 0.25).view(out.shape).to(out) for out in outputs]
        results += torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
    return [result.detach().cpu() for result in [*results, *module.buffers()] if result is not None]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("training", [True, False], ids=["training", "evaluation"])
@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_module_matches_the_cpu(info, training):
    samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=training, training=training)
    samples = [sample for sample in samples if sample.forward_input is not None]
    assert samples
    for sample in samples[:: max(1, len(samples) // SAMPLES)]:
        module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).train(training)
        module.float()  # Some samples come with float64 buffers.
        with torch.set_grad_enabled(training):
            if info.is_lazy:
                module(*sample.forward_input.args, **sample.forward_input.kwargs)
            state = torch.get_rng_state()
            expected = evaluate(module, sample.forward_input, "cpu")
            is_random = not torch.equal(state, torch.get_rng_state())
            with torch_npu.fallback_policy("allow" if info.name in FALLS_BACK else "error"):
                actual = evaluate(module, sample.forward_input, "npu")
        assert [(a.shape, a.dtype) for a in actual] == [(e.shape, e.dtype) for e in expected]
        if not is_random:
            torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
