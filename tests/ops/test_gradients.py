"""Backward ops at sizes and settings that take other routes than OpInfo's small samples do."""

import random

import pytest
import torch
import torch.nn.functional as F


def with_gradients(function):
    def run(*inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        out = function(*inputs)
        seed = (torch.arange(out.numel()) % 7 / 7 - 0.3).view(out.shape).to(out)
        return [result.detach().contiguous() for result in (out, *torch.autograd.grad(out, inputs, seed))]

    return run


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions(eager_parity, seed):
    pick = random.Random(seed).choice
    rank, groups, transposed = pick([1, 2, 2, 2, 3]), pick([1, 1, 2, 3]), pick([False, False, True])
    inner, outer = pick([(1, 1), (1, 2), (3, 5), (17, 4)])

    def per_axis(*values):
        return [pick(values) for _ in range(rank)]

    size, stride, dilation = per_axis(1, 1, 2, 3, 4), per_axis(1, 1, 2, 3, 5), per_axis(1, 1, 2)
    padding, extra = per_axis(0, 0, 1, 3), [pick(range(step)) * transposed for step in stride]
    image = torch.randn(pick([1, 3]), inner * groups, *per_axis(7, 8, 25 if rank < 3 else 9), dtype=torch.float64)
    weight = torch.randn(*((inner * groups, outer) if transposed else (outer * groups, inner)), *size).double()
    if rank == 2 and pick([False, True]):
        image = image.contiguous(memory_format=torch.channels_last)
    dtype = pick([torch.float32, torch.float32, torch.float64])

    def convolve(*tensors):
        # The CPU's float32 kernels are not right for every setting, so it always computes in float64.
        cast = [tensor if tensor.is_cpu else tensor.to(dtype) for tensor in tensors]
        return torch.convolution(*cast, stride, padding, dilation, transposed, extra, groups).double()

    eager_parity(with_gradients(convolve), image, weight, torch.randn(outer * groups).double(), tolerance=5e-4)


@pytest.mark.parametrize("side", [5, 13, 24])
def test_pointwise_convolution_has_the_same_bits_once_its_weight_is_packed(side):
    image, weight = torch.randn(2, 40, side, side).npu(), torch.randn(24, 40, 1, 1).npu()
    first, *later = (F.conv2d(image, weight) for _ in range(3))
    assert all(torch.equal(first, result) for result in later)
    torch.testing.assert_close(first.cpu(), F.conv2d(image.cpu(), weight.cpu()), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(4, 6, 30, 31), (2, 3, 200, 200)])
def test_batch_norm_training_updates_its_running_statistics(eager_parity, shape, layout):
    def train(x, weight, bias, mean, variance):
        mean, variance = mean.clone(), variance.clone()
        # The CPU's float32 sums over a channel drift, so it computes in float64.
        x, weight, bias, mean, variance = (t if t.is_cpu else t.float() for t in (x, weight, bias, mean, variance))
        results = with_gradients(lambda x, w, b: F.batch_norm(x, mean, variance, w, b, True, 0.3))(x, weight, bias)
        return [result.double() for result in (*results, mean, variance)]

    image = (torch.randn(shape) + 5).contiguous(memory_format=layout)
    eager_parity(train, image.double(), *torch.rand(4, shape[1]).double().unbind(), tolerance=1e-3)


@pytest.mark.parametrize("dim", [0, 1])
def test_weight_norm(eager_parity, dim):
    gain = torch.rand(4, 1) if dim == 0 else torch.rand(1, 6)
    eager_parity(with_gradients(lambda v, g: torch._weight_norm(v, g, dim)), torch.randn(4, 6), gain)


def test_a_large_vocabulary_loss_and_its_embedding(eager_parity):
    tokens = torch.randint(70000, (3,))

    def loss(table):
        targets = tokens.to(table.device)
        return F.cross_entropy(F.embedding(targets, table, padding_idx=int(tokens[0])) @ table.t(), targets.flip(0))

    eager_parity(with_gradients(loss), torch.randn(70000, 4), tolerance=2e-4)


def test_compiled_training_step_has_the_cpus_gradients():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3, 2), torch.nn.GroupNorm(2, 8), torch.nn.GELU(), torch.nn.MaxPool2d(2),
        torch.nn.Flatten(), torch.nn.LayerNorm(72), torch.nn.Linear(72, 5),
    )  # fmt: skip
    x, labels = torch.randn(4, 3, 13, 13), torch.tensor([0, 4, 2, 2])
    expected = torch.autograd.grad(F.cross_entropy(model(x), labels), list(model.parameters()))
    loss = torch.compile(lambda x, y: F.cross_entropy(model(x), y), backend="npu")
    model.npu()
    actual = torch.autograd.grad(loss(x.npu(), labels.npu()), list(model.parameters()))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, check_device=False)
