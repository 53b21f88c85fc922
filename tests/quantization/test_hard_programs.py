"""Programs whose samples or whose spelling could mislead the quantiser. Each is checked on what it has not seen."""

import copy
import math

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_npu


def quantized(model, draw, scheme="int8", dynamic_shapes=None, **options):
    program = torch.export.export(model, draw(), dynamic_shapes=dynamic_shapes)
    return torch_npu.quantize(program, scheme, [draw() for _ in range(12)], **options)


@pytest.mark.parametrize("target", [None, "edge-tpu"])
def test_state_that_starts_at_zero_gets_a_range(model_of, load, error, target):
    model = model_of(
        lambda m, x: m.h.copy_(torch.tanh(m.a(x) + m.b(m.h))) * 1, a=nn.Linear(16, 16), b=nn.Linear(16, 16)
    )
    model.register_buffer("h", torch.zeros(4, 16))
    loaded = load(quantized(model.requires_grad_(False), lambda: (torch.randn(4, 16),), target=target))
    assert max(error(loaded(x), model(x)) for x in torch.randn(4, 4, 16).clamp(-2, 2)) < 0.05


def test_a_full_cache_begins_a_new_sequence(model_of, load, error):
    def step(m, x):
        m.cache.index_copy_(0, m.place, m.a(x))
        m.place += 1
        return m.b(m.cache)

    model = model_of(step, a=nn.Linear(16, 16), b=nn.Linear(16, 16)).requires_grad_(False)
    model.cache, model.place = nn.Buffer(torch.zeros(5, 16)), nn.Buffer(torch.zeros(1, dtype=torch.long))
    loaded = load(quantized(model, lambda: (torch.randn(1, 16),)))
    assert max(error(loaded(x), model(x)) for x in torch.randn(5, 1, 16) / 2) < 0.05


def test_outputs_with_no_floats_are_not_called_exact(model_of):
    model = model_of(lambda m, x: m.a(x).argmax(-1), a=nn.Linear(64, 100))
    result = quantized(model, lambda: (torch.randn(8, 64),), "int4-weights")
    assert math.isnan(result.error)
    assert "no floats" in str(result)
    with pytest.raises(ValueError, match="needs a metric"):
        quantized(model, lambda: (torch.randn(8, 64),), "int4-weights", max_error=0.01)


def test_masked_logits_do_not_hide_the_error(model_of):
    model = model_of(lambda m, x: m.a(x).masked_fill(torch.arange(100) == 0, -1e9), a=nn.Linear(64, 100))
    result = quantized(model, lambda: (torch.randn(8, 64),), "int4-weights")
    assert result.error == pytest.approx(result.layers[0].error, rel=0.2)


@pytest.mark.parametrize("batch", [torch.export.Dim.STATIC, torch.export.Dim.DYNAMIC])
def test_a_repeated_weight_keeps_its_batch(model_of, load, error, batch):
    model = model_of(
        lambda m, x, y: m.a((x @ m.w.expand(y.shape[0], 16, 8)).sum(0)), w=torch.randn(16, 8), a=nn.Linear(8, 8)
    )
    x, y = torch.randn(1, 4, 16) / 2, torch.zeros(3)
    result = quantized(model, lambda: (torch.randn(1, 4, 16), y), dynamic_shapes=((None, {0: batch}),))
    assert error(load(result)(x, y), model(x, y)) < 0.05


@pytest.mark.parametrize("target", ["edge-tpu", "apple-ane"])
def test_an_additive_mask_hides_whole_rows(model_of, load, error, target):
    model = model_of(
        lambda m, x, mask: F.scaled_dot_product_attention(*m.a(x)[:, None].chunk(3, -1), mask), a=nn.Linear(16, 48)
    )
    mask, x = torch.full((8, 8), -torch.inf).triu(1), torch.randn(2, 8, 16)
    loaded = load(quantized(model, lambda: (torch.randn(2, 8, 16), mask.clone()), target=target))
    mask[:3] = -torch.inf
    assert error(loaded(x, mask), model(x, mask)) < 0.05


def test_a_mask_of_ones_stays_exact(model_of, load, error):
    model = model_of(lambda m, x, mask: m.a(x) * (mask == 1), a=nn.Linear(16, 16))
    mask, x = torch.tensor([[1.0], [1], [0]]), torch.randn(3, 16) / 2
    loaded = load(quantized(model, lambda: (torch.randn(3, 16), mask), target="edge-tpu"))
    assert error(loaded(x, mask), model(x, mask)) < 0.05


def test_one_weight_serves_a_linear_layer_and_a_convolution(model_of):
    model = model_of(lambda m, x: (F.linear(x.mean((2, 3)), m.a.weight.flatten(1)), m.a(x)), a=nn.Conv2d(4, 4, 1))
    assert quantized(model, lambda: (torch.randn(2, 4, 8, 8),)).error < 0.05


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ((torch.zeros(0, dtype=torch.long), 2), "empty in every sample"),
        ((torch.tensor([1, 99]), 2), "does not fit the program, at"),
        ((torch.tensor([1, 2]), 3), "was exported as 2"),
    ],
)
def test_useless_samples_are_refused(model_of, sample, message):
    model = model_of(lambda m, ids, gain: m.a(m.e(ids)) * gain, e=nn.Embedding(9, 8), a=nn.Linear(8, 8))
    shapes = (({0: torch.export.Dim.DYNAMIC}, None),)
    with pytest.raises(ValueError, match=message):
        torch_npu.quantize(torch.export.export(model, (torch.arange(4), 2), dynamic_shapes=shapes), "int8", [sample])


@pytest.mark.parametrize("scheme", ["int8", "int4-weights", "mxfp8-weights"])
def test_a_weight_that_starts_at_zero_learns(load, error, scheme):
    model, samples = nn.Linear(32, 4), list(torch.randn(12, 8, 32))
    nn.init.zeros_(model.weight)
    prepared = torch_npu.prepare_qat(torch.export.export(model, (samples[0],)), scheme, samples).to("npu")
    optimizer = torch.optim.Adam(prepared.parameters(), 3e-2)
    for x in samples * 25:
        optimizer.zero_grad()
        F.mse_loss(prepared(x.to("npu")), 2 * x[:, :4].to("npu")).backward()
        optimizer.step()
    assert error(load(prepared.convert())(samples[0]), 2 * samples[0][:, :4]) < 0.3


def test_a_half_model_trains(load, error):
    model, x = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 4)).half(), torch.randn(8, 16).half()
    prepared = torch_npu.prepare_qat(torch.export.export(model, (x,)), "int8", [x])
    optimizer = torch.optim.Adam(prepared.parameters(), 1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        F.mse_loss(prepared(x), model(x).detach()).backward()
        optimizer.step()
    assert error(load(copy.deepcopy(prepared).convert())(x), model(x)) < 0.1


def test_an_onnx_weight_may_be_a_constant_node(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]> g (float[4, 2] x) => (float[4, 2] y) {
            w = Constant <value = float[2, 2] {1, 2, 3, 4}> ()
            y = MatMul(x, w)
        }"""
    )
    onnx.save(model, tmp_path / "model.onnx")
    result = torch_npu.quantize(tmp_path / "model.onnx", "int8", [torch.randn(4, 2)])
    assert len(result.layers) == 1
    assert 0 < result.error < 0.05
