"""PyTorch's fake quantisation."""

import pytest
import torch
from torch.ao import quantization

import torch_npu

SCALES = torch.tensor([0.02, 0.1, 0.003, 0.5])
ZEROS = torch.tensor([0, 3, -5, 7], dtype=torch.int32)
ROUNDINGS = {
    "bytes": lambda x, *_: torch.fake_quantize_per_tensor_affine(x, 0.01, 100, 0, 255),
    "16 bits": lambda x, *_: torch.fake_quantize_per_tensor_affine(x, 1e-4, -3, -32768, 32767),
    "tensors": lambda x, scales, zeros: torch.fake_quantize_per_tensor_affine(x, scales[1], zeros[1], -8, 7),
    "channels": lambda x, scales, zeros: torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -128, 127),
    "float zeros": lambda x, scales, zeros: torch.fake_quantize_per_channel_affine(x, scales, zeros / 4, 1, -8, 7),
}


def value_and_gradients(function, device, *inputs):
    inputs = [x.to(device, copy=True).requires_grad_(x.is_floating_point()) for x in inputs]
    with torch_npu.fallback_policy("error"):
        result = function(*inputs)
        result.backward(torch.linspace(-1, 2, result.numel()).view_as(result).to(device))
    return [None if each is None else each.cpu() for each in (result, *(x.grad for x in inputs))]


@pytest.mark.parametrize("name", ROUNDINGS)
def test_values_and_gradients_are_those_of_the_cpu(parity, name):
    x = torch.randn(3, 4, 50) * 2
    x[0, :, :3] = torch.tensor([torch.inf, -torch.inf, torch.nan]) if name in ("bytes", "16 bits", "tensors") else 0
    parity(ROUNDINGS[name], x, SCALES, ZEROS)

    def rounded(x):
        return ROUNDINGS[name](x, SCALES.to(x.device), ZEROS.to(x.device))

    ours, theirs = (value_and_gradients(rounded, device, x) for device in ("npu", "cpu"))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_learnable_scale_and_zero_point_have_their_gradients(per_channel):
    def rounded(x, scales, zeros):
        if per_channel:
            return torch._fake_quantize_learnable_per_channel_affine(x, scales, zeros, 1, -8, 7, 0.5)
        return torch._fake_quantize_learnable_per_tensor_affine(x, scales[1:2], zeros[1:2], -8, 7, 0.5)

    inputs = torch.randn(3, 4, 20), SCALES, ZEROS + 0.2
    ours, theirs = (value_and_gradients(rounded, device, *inputs) for device in ("npu", "cpu"))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        quantization.default_fused_act_fake_quant,
        quantization.default_fused_wt_fake_quant,
        quantization.default_fused_per_channel_wt_fake_quant,
    ],
    ids=["affine", "symmetric", "channels"],
)
def test_a_fused_observer_follows_the_cpu(make, compiles):
    ours, theirs = make().to("npu"), make()
    observer = ours.activation_post_process
    state = (
        ours.observer_enabled,
        ours.fake_quant_enabled,
        observer.min_val,
        observer.max_val,
        ours.scale,
        ours.zero_point,
    )
    settings = 0.01, observer.quant_min, observer.quant_max, ours.ch_axis, ours.is_per_channel, ours.is_symmetric_quant

    def observe(x):  # Dynamo does not trace PyTorch's module itself.
        return torch.fused_moving_avg_obs_fake_quant(x, *state, *settings)

    compiled = torch.compile(observe, backend="npu", fullgraph=True) if compiles else ours
    first = torch.randn(5, 30) * torch.tensor([1, 1e-4, 0, 3, 1])[:, None]
    first[3].abs_()
    for step, x in enumerate([first, first * 3, first - 1, first * 9, first * 2]):
        for module in (ours, theirs):
            module.enable_observer(step != 2)
            module.enable_fake_quant(step != 3)
        actual = value_and_gradients(compiled if step else ours, "npu", x)
        torch.testing.assert_close(actual, value_and_gradients(theirs, "cpu", x))
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), check_device=False)


def test_bad_arguments_are_refused(refused):
    x = torch.randn(2, 4)
    refused(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 300, 0, 255), x)
    refused(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, 5, 4), x)
    refused(
        lambda x, scales, zeros: torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -9, 9), x, SCALES, ZEROS
    )


def test_an_exported_layer_between_fake_roundings_runs_on_integers(tmp_path):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            weight = torch.fake_quantize_per_channel_affine(self.weight, SCALES, ZEROS, 0, -127, 127)
            return torch.nn.functional.linear(torch.fake_quantize_per_tensor_affine(x, 1 / 32, 128, 0, 255), weight)

    model, x = Layer(16, 4), torch.randn(3, 16)
    torch_npu.export(torch.export.export(model, (x,)), tmp_path / "model.npu")
    with torch_npu.profile() as profile:
        torch.testing.assert_close(torch_npu.load(tmp_path / "model.npu")(x), model(x))
    assert profile.rows[-1].instruction.startswith("integer_convolution")
