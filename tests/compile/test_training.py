"""Compiled training: gradients, random numbers, optimisers and inputs that are changed in place."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_npu


@pytest.fixture(autouse=True)
def no_fallback():
    torch.compiler.reset()
    with torch_npu.fallback_policy("error"):
        yield


def whole_graphs(report):
    assert not [refusal for graph in report.graphs for refusal in graph.refusals]
    return [(graph.reason, len(graph.regions)) for graph in report.graphs]


@pytest.mark.parametrize("autocast", [False, True])
def test_a_step_is_two_regions_and_follows_eager_mode_with_its_dropout(autocast):
    eager = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3)
    )
    twin, x, labels = copy.deepcopy(eager.npu()), torch.randn(5, 3, 6, 6).npu(), torch.arange(5).npu() % 3

    def gradients(run, model):
        torch.manual_seed(1)
        with torch.autocast("npu", torch.bfloat16, enabled=autocast):
            losses = [F.cross_entropy(run(x), labels) for _ in range(2)]
        return losses, torch.autograd.grad(sum(losses), list(model.parameters())), model.state_dict()

    with torch_npu.report() as report:
        actual = gradients(torch.compile(twin, backend="npu"), twin)
    torch.testing.assert_close(
        actual, gradients(eager, eager), rtol=0.03 if autocast else 1e-4, atol=0.01 if autocast else 1e-5
    )
    assert whole_graphs(report) == [("forward", 1), ("backward", 1)]


def test_minilm_has_the_cpus_gradients():
    sizes = {"num_hidden_layers": 2, "hidden_size": 384, "intermediate_size": 1536, "vocab_size": 500}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes)).eval()
    tokens, labels = torch.randint(500, (3, 17)), torch.tensor([0, 1, 1])
    expected = torch.autograd.grad(model(tokens, labels=labels).loss, list(model.parameters()))
    with torch_npu.report() as report:
        loss = torch.compile(model.npu(), backend="npu")(tokens.npu(), labels=labels.npu()).loss
        actual = torch.autograd.grad(loss, list(model.parameters()))
    assert whole_graphs(report) == [("forward", 1), ("backward", 1)]
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5, check_device=False)


def test_checkpointed_dropout_is_replayed_with_its_mask():
    run = torch.compile(lambda x: checkpoint(lambda t: F.dropout(t).square(), x, use_reentrant=False), backend="npu")
    x = torch.ones(500, device="npu", requires_grad=True)
    y = run(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * y)
    assert 150 < y.count_nonzero() < 350


@pytest.mark.parametrize("optimizer_type", [torch.optim.AdamW, torch.optim.SGD])
def test_compiled_optimizer_takes_the_cpus_steps(optimizer_type):
    def train(device):
        weights = [nn.Parameter(torch.linspace(-1, 1, size).to(device)) for size in (7, 30)]
        optimizer = optimizer_type(weights, lr=0.1, weight_decay=0.1)
        step = optimizer.step if device == "cpu" else torch.compile(lambda: optimizer.step(), backend="npu")
        for _ in range(4):
            for weight in weights:
                weight.grad = weight.detach().cos()
            step()
        return weights

    torch.testing.assert_close(train("npu"), train("cpu"), rtol=1e-4, atol=1e-5, check_device=False)
    assert torch_npu.stats()["compiles"] > 0


def test_a_cache_is_updated_in_place():
    def attend(cache, place, new):
        return cache.index_copy_(0, place, new).sum(0)

    cache, compiled = torch.zeros(512, 64, device="npu"), torch.compile(attend, backend="npu")
    new, places = torch.ones(1, 64, device="npu"), torch.arange(3).npu().view(3, 1)
    torch_npu.reset_stats()
    totals = [compiled(cache, place, new) for place in places]
    assert (torch_npu.stats()["submissions"], torch_npu.stats()["instructions"]) == (3, 6)
    assert torch.stack(totals)[:, 0].tolist() == [1, 2, 3]


def test_an_input_that_turns_out_to_share_memory_is_not_overwritten_early():
    def shift(target, source):
        target.copy_(source * 2)

    compiled, x = torch.compile(shift, backend="npu"), torch.arange(9000.0).npu()
    compiled(torch.zeros(8999).npu(), torch.zeros(8999).npu())
    compiled(x[1:], x[:-1])
    assert torch.equal(x[1:].cpu(), torch.arange(8999.0) * 2)


def test_two_inputs_swap():
    def swap(a, b):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept.t())

    a, b = torch.randn(2, 50, 50)
    on_device = a.npu(), b.npu()
    torch.compile(swap, backend="npu")(*on_device)
    torch.testing.assert_close(on_device, (b, a.t()), check_device=False)
