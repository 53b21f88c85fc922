import math
import random

import pytest
import torch
import torch.nn.functional as F

VOLUMES = {
    "contiguous": lambda: torch.randn(2, 6, 5, 7, 8),
    "channels_last": lambda: torch.randn(2, 6, 5, 7, 8).contiguous(memory_format=torch.channels_last_3d),
    "bfloat16": lambda: torch.randn(2, 6, 5, 7, 8).bfloat16(),
    "no_batch": lambda: torch.randn(0, 6, 5, 7, 8),
}


@pytest.mark.parametrize("kind", VOLUMES)
def test_convolutions(parity, kind):
    def apply(x, weight):
        results = (
            F.conv3d(x, weight[:, :1], padding=1, groups=6),
            F.conv3d(x, weight[:, :1], stride=(1, 2, 3), padding=(2, 1, 0), dilation=(2, 1, 2), groups=6),
            F.conv3d(x, weight[:, :1], padding=1, dilation=(1, 2, 1), groups=6),
            F.conv3d(x, weight[:, :1, :, :1, :1], padding=(1, 0, 0), groups=6),
            F.conv3d(x, weight[:, :, :, :1, :1], stride=(2, 1, 1)),
            F.conv_transpose3d(x, weight[:, :, :2, :2, :2], stride=2),
            F.conv_transpose3d(x, weight[:, :2], stride=(1, 2, 4), padding=1, output_padding=(0, 1, 2), groups=2),
            F.conv_transpose3d(x, weight[:, :1], stride=5, groups=6),
        )
        return [result.contiguous() for result in results]

    x = VOLUMES[kind]()
    parity(apply, x, (torch.randn(6, 6, 3, 3, 3) / 8).to(x.dtype))


@pytest.mark.parametrize("seed", range(24))
def test_random_layers_and_their_gradients(eager_parity, seed):
    rng = random.Random(seed)
    groups, width, multiplier = rng.choice([(1, 3, 4), (5, 1, 1), (5, 1, 1), (3, 1, 2), (2, 2, 3)])
    size, stride, dilation, padding = ([rng.randint(1, most) for _ in range(3)] for most in (3, 3, 2, 3))
    geometry = {"stride": stride, "dilation": dilation, "padding": [each - 1 for each in padding], "groups": groups}

    def apply(x, weight):
        x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
        y = F.conv3d(x, weight, **geometry)
        return [result.contiguous() for result in (y.detach(), *torch.autograd.grad(y, (x, weight), y.detach()))]

    x, weight = torch.randn(2, groups * width, 5, 6, 7), torch.randn(groups * multiplier, width, *size) / 4
    eager_parity(apply, x, weight, tolerance=2e-4)


def test_an_infinity_stays_in_its_own_windows(parity):
    x = torch.randn(1, 4, 5, 6, 7)
    x[0, 1, 2, 3, 3] = math.inf
    weight = torch.rand(4, 1, 3, 3, 3) + 0.1
    parity(lambda x, w: (F.conv3d(x, w, padding=1, groups=4).contiguous(), F.avg_pool3d(x, 2)), x, weight)


@pytest.mark.parametrize("kind", ["contiguous", "channels_last", "no_batch"])
def test_average_pooling(parity, kind):
    def apply(x):
        results = (
            F.avg_pool3d(x, 2),
            F.avg_pool3d(x, (3, 2, 3), (1, 3, 2), 1, ceil_mode=True),
            F.avg_pool3d(x, 3, 2, 1, count_include_pad=False),
            F.avg_pool3d(x, (5, 1, 1), divisor_override=2),
            F.adaptive_avg_pool3d(x, (1, 7, 2)),
            F.adaptive_avg_pool3d(x, (5, 3, 4)),
        )
        return [result.contiguous() for result in results]

    parity(apply, VOLUMES[kind]())


@pytest.mark.parametrize("size", [(3, 11, 4), (9, 4, 13)])
def test_resizing_with_some_axes_shrinking(parity, size):
    parity(lambda x: [F.interpolate(x, size, mode=mode) for mode in ("nearest", "trilinear")], VOLUMES["contiguous"]())
