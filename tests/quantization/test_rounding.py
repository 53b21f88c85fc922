"""The formats of weights, and the refinements that make rounding lose less."""

import pytest
import torch
from torch import nn

import torch_npu
from torch_npu.quantization.numerics.formats import format_for


def stored(format, rows):
    scales = format.scales(rows)
    return format.encode(format.levels(rows, scales), scales)


def test_fp8_codes_are_those_of_pytorch():
    format, rows = format_for("mxfp8", 64, 0), torch.randn(50, 64) ** 5
    codes, scales = stored(format, rows)
    factors = scales.view(torch.float8_e8m0fnu).float().repeat_interleave(32, 1)
    expected = (rows / factors).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    assert torch.equal(codes.view(torch.float8_e4m3fn).float(), expected)
    assert torch.equal(format.decode(codes, scales), expected * factors)


def test_fp4_has_the_values_of_e2m1_with_the_first_in_the_low_bits():
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    format, rows = format_for("mxfp4", 16, 0), torch.cat([sizes, -sizes])[None] / 8
    codes, scales = stored(format, rows)
    assert (codes.tolist(), scales.tolist()) == ([[0x10, 0x32, 0x54, 0x76, 0x90, 0xBA, 0xDC, 0xFE]], [[124]])
    assert torch.equal(format.decode(codes, scales), rows)


def outlying_channels():
    layer, gains = nn.Linear(64, 32), torch.ones(64).index_fill(0, torch.tensor([3, 40]), 60)
    layer.weight.data /= gains
    return layer, lambda: (torch.randn(256, 64) + 2) * gains


def uneven_filters():
    model = nn.Sequential(nn.Conv2d(4, 16, 1, bias=False), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16, bias=False))
    model[0].weight.data[:2] *= 50
    model[2].weight.data[:2] /= 50
    return model, lambda: torch.randn(8, 4, 12, 12)


def large_means():
    return nn.Linear(64, 32), lambda: torch.randn(256, 64) + 5


def correlated_channels():
    mixing = torch.randn(8, 64)
    return nn.Linear(64, 32), lambda: torch.randn(1024, 8) @ mixing + 0.1 * torch.randn(1024, 64)


@pytest.mark.parametrize(
    ("switch", "scheme", "case"),
    [
        ("smooth", "int8", outlying_channels),
        ("smooth", "int8", uneven_filters),
        ("correct_bias", "int4-weights", large_means),
        ("compensate", "int4-weights", correlated_channels),
    ],
)
@torch.no_grad()
def test_a_refinement_halves_the_error_on_inputs_that_it_did_not_see(error, switch, scheme, case):
    model, draw = case()
    program, samples, x = torch.export.export(model, (draw(),)), [draw(), draw()], draw()
    plain = dict.fromkeys(("smooth", "correct_bias", "compensate"), False)
    before, after = (
        error(torch_npu.quantize(program, scheme, samples, **options).program.module()(x), model(x))
        for options in (plain, plain | {switch: True})
    )
    assert after < before / 2


def test_calibrators_differ_in_what_they_clip():
    x = torch.randn(40000, 8)
    x[0, 0] = 40
    program = torch.export.export(nn.Linear(8, 8), (x,))

    def greatest(calibrator):
        graph = torch_npu.quantize(program, "int8", [x], calibrator=calibrator, smooth=False).program.graph
        (node,) = graph.find_nodes(
            op="call_function", target=torch.ops.quantized_decomposed.quantize_per_tensor.default
        )
        return node.args[1] * (255 - node.args[2])

    assert greatest("minmax") == pytest.approx(40, rel=0.01)
    assert 3.5 < greatest("percentile") < 5
    assert 3 < greatest("histogram") < 39
