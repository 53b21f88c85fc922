"""Products of 8-bit and 4-bit floats with scales."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.testing._internal.common_quantized import to_blocked

import torch_npu

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def on_the_npu(function, *arguments, **settings):
    with torch_npu.fallback_policy("error"):
        return function(*(each.to("npu") for each in arguments), **settings).cpu()


def codes(*shape, dtype=torch.float8_e4m3fn):
    return torch.randn(shape).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("out_dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_one_scale_for_each_factor_and_one_for_a_narrow_result(dtype, out_dtype):
    a, b = (torch.randint(-3, 4, shape).to(kind) for shape, kind in (((5, 32), dtype), ((16, 32), torch.float8_e4m3fn)))
    scales = torch.tensor(0.5), torch.tensor(0.25)
    actual = on_the_npu(torch._scaled_mm, a, b.t(), *scales, torch.ones(16), torch.tensor(2.0), out_dtype=out_dtype)
    expected = (a.float() @ b.float().t() / 8 + 1) * (2 if out_dtype.itemsize == 1 else 1)
    assert actual.dtype == out_dtype
    assert torch.equal(actual.float(), expected.to(out_dtype).float())


@pytest.mark.parametrize(("left", "right"), [((1, 256), (256, 1)), ((1, 128), (128, 128)), ((128, 128), (128, 1))])
def test_float32_scales_by_rows_and_blocks(left, right):
    def with_scales(x, block):
        scales = torch.rand([size // each for size, each in zip(x.shape, block, strict=True)])
        return scales, x.float() * scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)

    a, b = codes(256, 256), codes(384, 256).t()
    (scale_a, wide_a), (scale_b, wide_b) = with_scales(a, left), with_scales(b, right)
    assert_close(
        on_the_npu(torch._scaled_mm, a, b, scale_a, scale_b, out_dtype=torch.float32),
        wide_a @ wide_b,
        rtol=1e-4,
        atol=1e-4,
    )


def block_operand(rows, kind, block, scale_dtype):
    scales = (2.0 ** torch.randint(-3, 3, (rows, 160 // block))).to(scale_dtype)
    if kind == torch.float4_e2m1fn_x2:
        nibbles = torch.randint(16, (rows, 160), dtype=torch.uint8)
        stored, values = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(kind), E2M1[nibbles.long()]
    else:
        stored = codes(rows, 160)
        values = stored.float()
    return stored, scales, values * scales.float().repeat_interleave(block, 1)


@pytest.mark.parametrize(
    ("kind", "block", "scale_dtype"),
    [
        (torch.float8_e4m3fn, 32, torch.float8_e8m0fnu),
        (torch.float4_e2m1fn_x2, 32, torch.float8_e8m0fnu),
        (torch.float4_e2m1fn_x2, 16, torch.float8_e4m3fn),
    ],
)
def test_block_formats_with_plain_and_swizzled_scales(kind, block, scale_dtype):
    (a, scale_a, wide_a), (b, scale_b, wide_b) = (block_operand(rows, kind, block, scale_dtype) for rows in (130, 24))
    recipe = getattr(F.ScalingType, f"BlockWise1x{block}")

    def by_recipe(a, b, scale_a, scale_b):
        return F.scaled_mm(a, b, scale_a, recipe, scale_b, recipe, output_dtype=torch.float32)

    swizzled = on_the_npu(torch._scaled_mm, a, b.t(), to_blocked(scale_a), to_blocked(scale_b), out_dtype=torch.float32)
    assert_close(swizzled, wide_a @ wide_b.t(), rtol=1e-4, atol=1e-3)
    assert torch.equal(on_the_npu(by_recipe, a, b.t(), scale_a, scale_b), swizzled)


def test_exponents_convert_as_on_the_cpu():
    every = torch.arange(256, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    assert_close(on_the_npu(torch.Tensor.float, every), every.float(), rtol=0, atol=0, equal_nan=True)
    floats = torch.cat([every.float() * factor for factor in (0, 0.5, 1, 1.25, 1.4999, 1.5, -1.75, torch.inf)])
    actual = on_the_npu(lambda x: x.to(torch.float8_e8m0fnu), floats)
    assert torch.equal(actual.view(torch.uint8), floats.to(torch.float8_e8m0fnu).view(torch.uint8))


def test_scales_that_do_not_fit_are_refused():
    with pytest.raises(RuntimeError, match=r"needs \[1, 1\] scales, but got \[3, 1\]"):
        on_the_npu(torch._scaled_mm, codes(5, 32), codes(16, 32).t(), torch.ones(3, 1), torch.ones(1, 16))


def test_a_layer_of_8_bit_floats_compiles_and_exports(tmp_path):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", codes(16, 32))

        def forward(self, x):
            scale = x.abs().max() / 448
            rounded = (x / scale).to(torch.float8_e4m3fn)
            return torch._scaled_mm(rounded, self.weight.t(), scale, torch.ones_like(scale), out_dtype=torch.float32)

    layer, x = Layer(), torch.randn(5, 32)
    expected = layer(x)
    torch_npu.export(torch.export.export(layer, (x,)), tmp_path / "layer.npu")
    assert_close(torch_npu.load(tmp_path / "layer.npu")(x), expected)
    assert_close(on_the_npu(torch.compile(layer.to("npu"), backend="npu"), x), expected)
