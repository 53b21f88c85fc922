"""One executable for every size that its guards admit."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import torch_npu

SIZES = [(5, 7), (7, 5), (6, 6), (4, 12), (33, 130)]


def arange_like(x, *bounds):
    return torch.arange(*bounds, device=x.device)


FUNCTIONS = {
    "statistics": lambda x: (x.mean(), x.var(1), F.layer_norm(x, x.shape[1:]), x.argmax(0), x.log_softmax(0)),
    "sizes as numbers": lambda x: (x / x.shape[0] - (x.shape[1] - 400) // 3, x.new_full((3,), x.numel() % 7)),
    "sizes as floats": lambda x: (x * (1 / x.shape[0]), x / (x.numel() - 0.5), torch.pdist(x)),
    "ranges": lambda x: (x + arange_like(x, x.shape[1]), arange_like(x, x.shape[0], 3 * x.numel(), 2)),
    "views": lambda x: (x.t().reshape(-1).exp(), x[1:, :-1] * 2, x[-1] + 1, x[:, ::2].cos(), x.reshape(-1, 1) + 1),
    "joins": lambda x: (torch.cat([x, x.exp(), x[:2]]), torch.stack([x, -x], 1), x.repeat(2, 3), x.flip(1).roll(1, 0)),
    "padding": lambda x: (F.pad(x, (1, 2, 0, 3)), F.pad(x[None], (2, 1), "reflect"), x.tril(), x.cumsum(1)),
    "products": lambda x: ((x @ x.t()).softmax(1) @ x, x.t() @ x, x @ x[0]),
    "indices": lambda x: (
        x.gather(1, x.argsort(1)),
        x.topk(3).values,
        x[x.argmin(0)],
        x.scatter_add(1, x.argsort(1), x),
    ),
    "attention": lambda x: F.scaled_dot_product_attention(
        *[x[None, :, :, None].expand(-1, -1, -1, 4)] * 3, is_causal=True
    ),
}


def check_sizes(function, shapes, **settings):
    compiled = torch.compile(function, backend="npu", fullgraph=True, dynamic=True, **settings)
    for shape in shapes:
        x = torch.randn(shape)
        torch.testing.assert_close(compiled(x.npu()), function(x), check_device=False, rtol=1e-4, atol=1e-4)
    stats = torch_npu.stats()
    return stats["compiles"] + stats["cache_hits"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_executable_serves_every_size(name):
    assert check_sizes(FUNCTIONS[name], SIZES) == 1


def test_a_size_that_the_code_depends_on_gets_an_executable_for_each_value():
    assert check_sizes(lambda x: torch.searchsorted(x.sort().values, x), [(2, 5), (3, 5), (3, 6), (4, 6)]) == 2


def test_a_slice_that_is_sometimes_clipped_or_empty_is_always_right():
    check_sizes(lambda x: (x[:6] * 2, x[4:].sum(0), x[-5:-3] + 1), [(9, 2), (5, 2), (4, 2), (3, 2), (6, 2), (20, 2)])


def test_a_changing_integer_is_resolved_at_launch():
    run, x = torch.compile(lambda x, n: x[n:].sum(0) * n, backend="npu", dynamic=True), torch.randn(20, 3)
    for n in (5, 2, 9, 14):
        torch.testing.assert_close(run(x.npu(), n).cpu(), x[n:].sum(0) * n)
    assert torch_npu.stats()["compiles"] == 1
    for n in (0, 1, 19, 25, -3):
        torch.testing.assert_close(run(x.npu(), n).cpu(), x[n:].sum(0) * n)


@torch.no_grad()
def test_bert_compiles_once_for_fifty_shapes():
    sizes = {"num_hidden_layers": 2, "hidden_size": 96, "intermediate_size": 128, "vocab_size": 99}
    model = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    run = torch.compile(copy.deepcopy(model).npu(), backend="npu", dynamic=True)
    for batch, length in itertools.product((3, 2, 8, 12, 17), (9, 2, 3, 8, 12, 16, 31, 96, 97, 128)):
        tokens, mask = torch.randint(99, (batch, length)), torch.arange(length) <= torch.arange(batch)[:, None] * 9
        actual = run(tokens.npu(), attention_mask=mask.npu())[0]
        torch.testing.assert_close(actual.cpu(), model(tokens, attention_mask=mask)[0], rtol=1e-4, atol=1e-4)
    assert torch_npu.stats()["compiles"] == 1


def test_a_convolutional_network_trains_on_any_image_with_two_executables():
    layers = nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.Tanh(), nn.Conv2d(32, 32, 3), nn.AvgPool2d(2)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2))
    twin = copy.deepcopy(model).npu()
    run = torch.compile(twin, backend="npu", dynamic=True)
    for batch, height, width in [(4, 24, 28), (2, 32, 20), (5, 40, 40)]:
        x = torch.randn(batch, 3, height, width)
        expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
        actual = torch.autograd.grad(run(x.npu()).square().sum(), list(twin.parameters()))
        torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), check_device=False)
    assert torch_npu.stats()["compiles"] == 2


def test_gradients_that_divide_by_a_size_need_no_more_executables():
    def loss(x):
        return x.std(0).sum() + x[1:, 0].mean() + F.cross_entropy(x, x.argmin(1), label_smoothing=0.1)

    run = torch.compile(loss, backend="npu", dynamic=True)
    for x in (torch.randn(shape, requires_grad=True) for shape in SIZES):
        gradients = [torch.autograd.grad(result, x) for result in (run(x.npu()).cpu(), loss(x))]
        torch.testing.assert_close(*gradients)
    assert torch_npu.stats()["compiles"] == 2


def test_dropout_draws_what_eager_mode_would_at_each_size():
    def twice(x):
        return F.dropout(F.dropout(x))

    run = torch.compile(twice, backend="npu", dynamic=True)
    for shape in SIZES:
        x = torch.ones(shape, device="npu")
        results = [(torch.manual_seed(0), function(x), function(x))[1:] for function in (run, twice)]
        torch.testing.assert_close(*results)
    assert torch_npu.stats()["compiles"] == 1


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_that_depend_on_the_data_are_right():
    def function(x):
        positive = x[x > 0]
        return positive.exp() * 2, (x > 0).nonzero().sum(0), x.new_ones(int((x > 1).sum())) + 1

    check_sizes(function, SIZES)


def test_cond_takes_each_branch():
    def function(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin() * 2, lambda y: y.cos() - 1, (x * 3,)) + 1

    run = torch.compile(function, backend="npu", fullgraph=True, dynamic=True)
    for shape, sign in zip(SIZES, itertools.cycle((1, -1))):
        x = torch.rand(shape) * sign
        torch.testing.assert_close(run(x.npu()).cpu(), ((x * 3).sin() * 2 if sign > 0 else (x * 3).cos() - 1) + 1)
