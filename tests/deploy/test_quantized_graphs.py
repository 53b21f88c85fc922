"""Graphs of PyTorch's quantize and dequantize ops, and the instructions that they become."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import torch_npu
from torch_npu.compat.private_quantization import quantized_ops as ops

U8, I8 = (0, 255, torch.uint8), (-128, 127, torch.int8)


def instructions(run, *inputs):
    run(*inputs)
    with torch_npu.profile() as profile:
        run(*inputs)
    return [row.instruction.split("(")[0] for row in profile.rows]


def rounded(x, zero=3, codes=U8, scale=0.25):
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, scale, zero, *codes), scale, zero, *codes)


class Coded(nn.Module):
    """Gives `function` its input and dequantised weights. Scales are powers of two, so that floats are exact too."""

    def __init__(self, function, shape, codes=I8, axis=0, group=None, stated=None):
        super().__init__()
        self.function, self.bounds, self.axis, self.group = function, stated or codes, axis, group
        counts = (shape[0], shape[1] // group) if group else (shape[axis],)
        self.codes = nn.Buffer(torch.randint(codes[0], codes[1] + 1, shape).to(codes[2]))
        self.scales = nn.Buffer(2.0 ** torch.randint(-6, -3, counts))
        self.zeros = nn.Buffer(torch.randint(codes[0], codes[1] + 1, counts))

    def forward(self, x):
        stored = self.codes, self.scales, self.zeros
        if self.group:
            return self.function(x, ops.dequantize_per_channel_group(*stored, *self.bounds, self.group, torch.float32))
        return self.function(x, ops.dequantize_per_channel(*stored, self.axis, *self.bounds))


def quarters(*shape):
    return torch.randint(-99, 99, shape) / 4


SCALES, ZEROS = torch.tensor([0.1, 0.5, 0.037]), torch.tensor([0, 9, -4])
SINGLE_OPS = {
    "tensor": lambda x: rounded(x, scale=0.07),
    "ties": lambda x: ops.quantize_per_tensor(x, 0.5, -3, *I8),
    "int32": lambda x: rounded(x, 0, (-(2**20), 2**20, torch.int32), 1e-3),
    "half": lambda x: ops.quantize_per_tensor(x.half(), 0.3, 1, -8, 7, torch.int8),
    "channel": lambda x: ops.quantize_per_channel(x, SCALES, ZEROS, 0, *I8),
    "channel, float64 scales": lambda x: ops.quantize_per_channel(x.T, SCALES.double(), ZEROS, 1, *I8),
    "group": lambda x: ops.quantize_per_channel_group(x.view(3, 64), SCALES[:, None], ZEROS[:, None], *I8, 64),
    "token": lambda x: ops.dequantize_per_token(
        ops.quantize_per_token(x, SCALES[:, None], ZEROS[:, None], *I8),
        SCALES[:, None],
        ZEROS[:, None],
        *I8,
        torch.float32,
    ),
    "dynamic": lambda x: ops.quantize_per_tensor.tensor(
        x, *ops.choose_qparams.tensor(x, 0, 255, 1e-9, torch.uint8), *U8
    ),
}


@pytest.mark.parametrize("name", SINGLE_OPS)
def test_each_op_rounds_and_saturates_as_pytorch_does(deploy, name):
    x = quarters(3, 64)
    assert torch.equal(deploy(SINGLE_OPS[name], x)(x), SINGLE_OPS[name](x))


def convolved(function, zero=3, **settings):
    return lambda x, w: function(rounded(x, zero), w, **settings)


def rounded_at_run_time(x, zero=7):
    """With a scale of a quarter and a zero point that the compiler cannot know."""
    scale, zero = x.abs().max().clamp(max=0.25), x.abs().max().clamp(max=1).long() * zero
    return ops.dequantize_per_tensor.tensor(ops.quantize_per_tensor.tensor(x, scale, zero, *U8), scale, zero, *U8)


def rounded_by_token(x):
    scales, zeros = torch.where(x[..., :1] > 0, 0.25, 0.5), (x[..., 1:2] * 4).long()
    return ops.dequantize_per_token(ops.quantize_per_token(x, scales, zeros, *I8), scales, zeros, *I8, torch.float32)


def convolved_at_run_time(zero=7, **settings):
    return lambda x, w: functional.conv2d(rounded_at_run_time(x, zero), w, **settings)


INTEGER, DEPTHWISE, SCALED = "integer_convolution", "integer_depthwise", "scaled_matmul"
NIBBLES = (-8, 7, torch.int8)
# The instruction, the input's shape, and the arguments of Coded.
PRODUCTS = {
    "linear": (INTEGER, (5, 37), convolved(functional.linear), (21, 37)),
    "signed, batched": (INTEGER, (3, 2, 8), lambda x, w: rounded(x, -9, I8).transpose(0, 1) @ w, (8, 16), I8, 1),
    "unsigned weights": (INTEGER, (7, 9), lambda x, w: rounded(x, 130) @ w.T, (5, 9), U8),
    "groups": (INTEGER, (2, 6, 7, 5), convolved(functional.conv2d, stride=2, padding=1, groups=2), (8, 3, 3, 2)),
    "sequence": (INTEGER, (2, 4, 9), convolved(functional.conv1d, 40, padding=2), (6, 4, 3)),
    "depthwise": (DEPTHWISE, (1, 4, 5, 5), convolved(functional.conv2d, groups=4), (4, 1, 3, 3)),
    "depthwise, unsigned": (DEPTHWISE, (2, 20, 9), convolved(functional.conv1d, padding=3, groups=20), (20, 1, 7), U8),
    "two filters a channel": (DEPTHWISE, (2, 3, 6, 5), convolved(functional.conv2d, stride=2, groups=3), (6, 1, 3, 2)),
    "run-time zero": (INTEGER, (2, 5, 37), lambda x, w: functional.linear(rounded_at_run_time(x), w), (21, 37)),
    "run-time zero, padded": (INTEGER, (2, 4, 6, 5), convolved_at_run_time(padding=(1, 2), groups=2), (6, 2, 3, 3)),
    "run-time zero, depthwise": (DEPTHWISE, (1, 4, 6, 5), convolved_at_run_time(padding=1, groups=4), (4, 1, 3, 3)),
    "a scale for each token": (INTEGER, (2, 5, 37), lambda x, w: functional.linear(rounded_by_token(x), w), (21, 37)),
    "tokens along the sum": (SCALED, (8, 5), lambda x, w: functional.linear(rounded_by_token(x).T, w), (21, 8)),
    "scales along the sum": (SCALED, (2, 8), convolved(torch.mm), (8, 5)),
    "float input": (SCALED, (9, 30), functional.linear, (70, 30)),
    "nibbles": (SCALED, (1, 48), functional.linear, (19, 48), NIBBLES, 0, 16),
    "odd groups": (SCALED, (6, 15), functional.linear, (4, 15), (0, 15, torch.uint8), 0, 5),
    "codes past their bounds": (SCALED, (2, 32), functional.linear, (4, 32), I8, 0, 16, NIBBLES),
    "weights on the left": ("matmul", (8, 3), lambda x, w: w @ x, (4, 8)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_are_exact_on_the_engine_that_suits_them(deploy, name):
    instruction, shape, *arguments = PRODUCTS[name]
    model, x = Coded(*arguments), quarters(*shape)
    loaded = deploy(model, x)
    assert torch.equal(loaded(x), model(x))
    assert instruction in instructions(loaded, x)


@pytest.mark.parametrize("padding", [0, 1])
def test_a_run_time_zero_point_that_is_no_code_is_a_fault(deploy, padding):
    model, x = Coded(convolved_at_run_time(300, padding=padding), (4, 2, 3, 3)), quarters(1, 2, 4, 4)
    with pytest.raises(RuntimeError, match="zero point is within the range"):
        deploy(model, x)(x)


def test_a_weight_whose_zero_point_is_no_code_is_exact_or_a_fault(deploy):
    dense, depthwise = (Coded(convolved(functional.conv2d, groups=count), (4, 4 // count, 3, 3)) for count in (1, 4))
    dense.zeros[2] = depthwise.zeros[2] = 300
    x = quarters(1, 4, 5, 5)
    assert torch.equal(deploy(dense, x)(x), dense(x))
    with pytest.raises(RuntimeError, match="zero point is within the range"):
        deploy(depthwise, x)(x)


def test_tokens_of_any_number_keep_their_own_scales(deploy):
    model = Coded(lambda x, w: functional.linear(rounded_by_token(x), w), (20, 8))
    loaded = deploy(model, quarters(2, 3, 8), shapes=[{1: torch.export.Dim("tokens", max=20)}])
    x = quarters(2, 17, 8)
    assert torch.equal(loaded(x), model(x))
    assert INTEGER in instructions(loaded, x)


def coded(x, zero=3, codes=U8):
    return ops.quantize_per_tensor(x, 0.25, zero, *codes)


def decoded(x, zero=3):
    return ops.dequantize_per_tensor(x, 0.25, zero, *(U8 if x.dtype == torch.uint8 else I8))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_quantized_network_resizes_one_axis_at_a_time(tmp_path, mode):
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Upsample(scale_factor=2, mode=mode), nn.Conv2d(16, 4, 3)).eval()
    x = torch.randn(1, 3, 12, 12)
    torch_npu.export(torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x]).program, tmp_path / "model.npu")
    loaded = torch_npu.load(tmp_path / "model.npu")
    assert (loaded(x) - model(x)).norm() < 0.03 * model(x).norm()
    with torch_npu.profile() as profile:
        loaded(x)
    gathers = [row.instruction for row in profile.rows if row.instruction.startswith("gather")]
    assert [gather.count("i64") for gather in gathers] == [1] * {"bilinear": 4, "bicubic": 8}[mode]


# What each does between bytes and bytes, and the instruction for that if it is not a move.
BETWEEN_BYTES = {
    "max pool": (lambda x: functional.max_pool2d(x, 3, 2, 1, ceil_mode=True), "integer_pool"),
    "average pool": (lambda x: functional.avg_pool2d(x, 2, 1, 1), "integer_pool"),
    "global average": (lambda x: x.mean((2, 3)), "integer_pool"),
    "concatenation": (lambda x: torch.cat([x[:, :2], x.flip(1)], 1).transpose(2, 3), None),
    "padding": (lambda x: functional.pad(x, (1, 2), value=1.3), None),
    "nearest": (lambda x: functional.interpolate(x, scale_factor=2), None),
}


@pytest.mark.parametrize("codes", [U8, I8])
@pytest.mark.parametrize("name", BETWEEN_BYTES)
def test_codes_are_pooled_and_moved_as_bytes(deploy, name, codes):
    function, instruction = BETWEEN_BYTES[name]
    x = torch.randint(codes[0], codes[1] + 1, (2, 5, 4, 8), dtype=codes[2])
    loaded = deploy(lambda x: coded(function(decoded(x)), 3, codes), x)
    with torch_npu.profile() as profile:
        assert torch.equal(loaded(x), coded(function(decoded(x)), 3, codes))
    assert instruction is None or instruction in instructions(loaded, x)
    assert not any("store.f32" in row.instruction for row in profile.rows)
    assert ("convert.f32" in str([row.instruction for row in profile.rows])) == ("average" in name)


def test_pieces_with_other_scales_are_rounded_before_they_are_joined(deploy):
    def joined(x):
        return coded(torch.cat([rounded(x, 9, scale=0.1), rounded(x), x], 1))

    x = quarters(3, 8) + torch.tensor([0, 0, 0.1, 99, -99, torch.inf, 0.125, 0.375])
    assert torch.equal(deploy(joined, x)(x), joined(x))


def test_a_border_before_the_rounding_becomes_the_window_s_padding(deploy):
    model = Coded(lambda x, w: functional.conv2d(rounded(functional.pad(x, (0, 1, 2, 1))), w, stride=2), (4, 3, 3, 3))
    x = quarters(1, 3, 6, 6)
    loaded = deploy(model, x)
    assert torch.equal(loaded(x), model(x))
    assert instructions(loaded, x)[:2] == ["vector", INTEGER]


@pytest.mark.parametrize("depth", [1, 37, 32768, 32769])
def test_int_mm_is_exact_on_the_integer_engine_while_its_sums_fit(depth):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((5, depth), (depth, 3)))
    a[0], b[:, 0] = -128, -128
    assert torch.equal(torch._int_mm(a.npu(), b.npu()).cpu(), (a.long() @ b.long()).int())
    assert (INTEGER in instructions(torch._int_mm, a.npu(), b.npu())) == (depth <= 32768)


@pytest.mark.parametrize("seed", range(16))
def test_scales_follow_weights_through_any_views(deploy, seed):
    choose = random.Random(seed).choice
    middle, order, depth, start = (
        choose([(4, 6, 8), (24, 2, 4), (3, 16, 4)]),
        choose([(0, 1, 2), (1, 0, 2), (2, 0, 1)]),
        choose([8, 12, 24]),
        choose([0, 2]),
    )

    def product(x, weights):
        return rounded(x)[:, start:] @ weights.view(middle).permute(order).reshape(-1, depth).T[start:]

    model, x = Coded(product, (8, 24), NIBBLES, choose([0, 1]), choose([None, 4, 12])), quarters(3, depth)
    assert torch.equal(deploy(model, x)(x), model(x))


def test_nibbles_take_half_a_byte(deploy, path):
    deploy(Coded(functional.linear, (512, 1024), NIBBLES, group=256), quarters(1, 1024))
    assert path.stat().st_size < 0.6 * 512 * 1024


def test_a_batch_of_any_size_shares_the_codes(deploy):
    model = Coded(lambda x, w: (rounded(x).transpose(1, 2) @ w.T, x.transpose(1, 2) @ w.T), (20, 8))
    loaded = deploy(model, quarters(2, 8, 3), shapes=[{0: torch.export.Dim("batch", max=20)}])
    for x in (quarters(1, 8, 3), quarters(17, 8, 3)):
        torch.testing.assert_close(loaded(x), model(x), rtol=0, atol=0)
    assert {"integer_convolution", "scaled_matmul"} <= set(instructions(loaded, x))


@pytest.mark.parametrize("disabled", [[], ["use_integers"], ["fold_constants"], ["simplify"]])
def test_torch_compile_takes_them_and_sees_new_codes(disabled):
    torch.compiler.reset()
    model, x = Coded(lambda x, w: functional.linear(rounded(x), w), (21, 37)).npu(), quarters(5, 37).npu()
    compiled = torch.compile(model, backend="npu", options={"disabled_passes": disabled})
    assert ("integer_convolution" in instructions(compiled, x)) == (disabled != ["use_integers"])
    model.codes.neg_()
    assert torch.equal(compiled(x), model(x))
