"""Seeded random programs, compiled with every pass, with one left out, and run on the CPU."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from torch_npu._C import compiler as native

WIDTH = 12


def attend_by_hand(x, y, layer):
    q, k, v = (t.unflatten(-1, (3, 4)).transpose(1, 2) for t in (layer(x), y, x))
    scores = (q @ k.mT / 2).masked_fill(y[:, None, None, :, 0] > 1, -1e4)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


def attend(x, y, layer):
    q, k, v = (t.unflatten(-1, (3, 4)).transpose(1, 2) for t in (x, layer(y), y))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


def convolve(x, y, layer):
    image = F.pad(x.mT.unflatten(-1, (-1, 1)), (0, 1, 1, 1))
    weight = layer.weight.view(WIDTH, 2, 3, 2)
    return F.conv2d(image, weight, layer.bias, groups=6).relu().flatten(2).mT + y


# Each takes two tensors of shape (batch, length, WIDTH) and a linear layer, and gives another.
STEPS = [
    attend,
    attend_by_hand,
    convolve,
    lambda x, y, layer: F.gelu(layer(x)) + y,
    lambda x, y, layer: F.silu(layer(x)) * F.linear(x, layer.weight.t(), layer.bias),
    lambda x, y, layer: F.layer_norm(x + y, (WIDTH,), layer.bias.exp(), layer.bias),
    lambda x, y, layer: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1),
    lambda x, y, layer: x.softmax(1) - y.amax(0),
    lambda x, y, layer: torch.cat([-x[..., 6:], y[..., :6]], -1) * layer.bias.cos(),
    lambda x, y, layer: x.transpose(0, 1).reshape(x.shape).tanh(),
    lambda x, y, layer: torch.maximum(x, y[:, :1]) + torch.arange(WIDTH, device=x.device) / 10,
    lambda x, y, layer: x.cumsum(1).sigmoid() * (x.sigmoid() + 1 * y),
]


class Program(nn.Module):
    def __init__(self, seed):
        super().__init__()
        choose = random.Random(seed)
        self.plan = [(choose.choice(STEPS), choose.randint(max(0, n - 1), n), choose.randint(0, n)) for n in range(8)]
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in self.plan)

    def forward(self, x):
        values = [x]
        for (step, first, second), layer in zip(self.plan, self.layers, strict=True):
            values.append(step(values[first], values[second], layer))
        return values[-1], values[-3]


@pytest.mark.parametrize("seed", range(20))
@torch.no_grad()
def test_a_random_program_matches_the_cpu_with_a_pass_on_and_off(seed):
    torch.manual_seed(seed)
    program, x = Program(seed), torch.randn(1 + seed % 3, 5 + seed % 4, WIDTH)
    expected = program(x)
    passes = native.optional_passes()
    for disabled in ([], [passes[seed % len(passes)]]):
        run = torch.compile(program.npu(), backend="npu", fullgraph=True, options={"disabled_passes": disabled})
        torch.testing.assert_close(run(x.npu()), expected, check_device=False, rtol=1e-4, atol=1e-4)
