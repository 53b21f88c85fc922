import math

import pytest
import torch
import torch.nn.functional as F

IMAGES = {
    "contiguous": lambda: torch.randn(2, 6, 11, 12),
    "channels_last": lambda: torch.randn(2, 6, 11, 12).contiguous(memory_format=torch.channels_last),
    "strided": lambda: torch.randn(2, 6, 11, 24)[..., ::2],
    "bfloat16": lambda: torch.randn(2, 6, 11, 12).bfloat16(),
    "no_batch": lambda: torch.randn(0, 6, 11, 12),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_convolutions(parity, kind):
    def apply(x, weight, bias):
        return (
            F.conv2d(x, weight, bias, padding=1),
            F.conv2d(x, weight, stride=(2, 3), padding=(0, 2), dilation=(2, 1)),
            F.conv2d(x, weight[:, :, :1, :1], bias),
            F.conv2d(x, weight[:, :2], bias, groups=3),
            F.conv2d(x, weight[:6, :1], groups=6, padding="same"),
            F.conv2d(x, weight[:, :1], groups=6),
            F.conv1d(x[:, :, 0].contiguous(), weight[:, :, 0], bias, stride=2, padding=1),
        )

    x = IMAGES[kind]()
    parity(apply, x, (torch.randn(12, 6, 3, 3) / 4).to(x.dtype), torch.randn(12).to(x.dtype))


@pytest.mark.parametrize("kind", IMAGES)
def test_pooling(parity, kind):
    def apply(x):
        return (
            *F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.max_pool2d(x, (2, 3), dilation=2, ceil_mode=True),
            F.avg_pool2d(x, 2),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (11, 4)),
            F.adaptive_avg_pool2d(x, (4, 17)),
        )

    parity(apply, IMAGES[kind]())


def test_pooling_an_unbatched_image_keeps_nan_in_its_own_window(parity):
    x = torch.randn(2, 7, 7)
    x[0, 2, 2], x[1, 6, 6] = math.nan, math.inf
    parity(lambda x: (*F.max_pool2d(x, 2, return_indices=True), F.avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, 3)), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pooling_a_volume_finds_the_first_maximum_or_the_last_nan(parity, dtype):
    x = torch.randint(-1, 3, (2, 9, 5, 6, 7)).to(dtype)
    x.view(-1)[::37], x[1, 0] = math.nan, -math.inf

    def apply(x):
        return (
            *F.max_pool3d(x, 2, return_indices=True),
            *F.max_pool3d(x, (3, 2, 3), (1, 3, 2), 1, ceil_mode=True, return_indices=True),
            *F.max_pool3d(x[0], (1, 2, 2), return_indices=True),
            *F.max_pool3d(x, 2, dilation=2, return_indices=True),
        )

    parity(apply, x)


@pytest.mark.parametrize("kind", IMAGES)
def test_resizing(parity, kind):
    def apply(x):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=1.7),
            F.interpolate(x, (5, 31)),
            F.interpolate(x, scale_factor=2, mode="bilinear"),
            F.interpolate(x, (7, 20), mode="bilinear", align_corners=True),
            F.interpolate(x[:, :, 0], 17),
            F.interpolate(x[:, :, 0], 17, mode="linear"),
        )

    parity(apply, IMAGES[kind]())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_compiled_resizing_has_the_bits_of_eager_mode(mode, dtype):
    def apply(x):
        return (
            F.interpolate(x, scale_factor=3, mode="bilinear"),
            F.interpolate(x, (7, 20), mode="bicubic", align_corners=True),
            F.interpolate(x[:, :, 0], 17, mode="linear"),
            F.interpolate(x[None], (4, 13, 5), mode="trilinear"),
        )

    torch.compiler.reset()
    compiled = torch.compile(apply, backend="npu", fullgraph=True)
    with mode():
        for batch in (2, 3, 5):  # The second makes it a symbol.
            x = torch.randn(batch, 6, 11, 12).to("npu", dtype)
            torch.testing.assert_close(compiled(x), apply(x), rtol=0, atol=0)


def test_compiled_resizing_keeps_tangents_and_gradients(compiled_parity):
    def resize(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    def apply(x):
        return torch.func.jvp(resize, (x,), (x * x,)), torch.func.grad(lambda x: resize(x).square().sum())(x)

    compiled_parity(apply, IMAGES["contiguous"]())


BAD_CALLS = {
    "channels": lambda x: F.conv2d(x, x[:, :3]),
    "large_kernel": lambda x: F.conv2d(x[:, :, :2], x),
    "zero_stride": lambda x: F.conv2d(x, x, stride=0),
    "negative_padding": lambda x: F.conv2d(x, x[:, :, :1, :1], padding=-1),
    "zero_groups": lambda x: F.conv2d(x, x, groups=0),
    "bias_shape": lambda x: F.conv2d(x, x, x.new_ones(1)),
    "weight_dtype": lambda x: F.conv2d(x, x.half()),
    "pool_padding": lambda x: F.max_pool2d(x, 2, padding=2),
    "pool_size": lambda x: F.avg_pool2d(x, 6),
    "pool_rank": lambda x: F.max_pool2d(x[0, 0], 2),
    "zero_divisor": lambda x: F.avg_pool2d(x, 2, divisor_override=0),
    "resize_to_nothing": lambda x: F.interpolate(x, (0, 2)),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments_raise(refused, name):
    refused(BAD_CALLS[name], torch.randn(2, 4, 5, 5))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_convolutions_of_bytes_wrap(parity, dtype):
    def apply(x, weight, bias):
        return (
            F.conv2d(x, weight, bias, padding=1),
            F.conv2d(x[..., 1::2], weight, stride=(2, 3), padding=(0, 2)),
            F.conv2d(x, weight[:, :, :1, :1], bias),
            F.conv2d(x, weight[:, :2], bias, groups=3),
            F.conv2d(x, weight[:6, :1], groups=6, padding="same"),
            F.conv1d(x[:, :, 0], weight[:, :, 0], bias, padding=4),
            F.conv2d(x[:0], weight),
        )

    parity(apply, *(torch.randint(256, shape).to(dtype) for shape in [(2, 6, 11, 12), (18, 6, 3, 3), (18,)]))
