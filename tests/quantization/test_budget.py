"""A layer's effect on the outputs, and the search for precisions that meet a budget."""

import pytest
import torch
from torch import nn

import torch_npu


@pytest.fixture
def branches(model_of):
    """The faint layers have the largest errors of their own, and the least effect."""

    def function(self, x):
        return self.main(x) + 0.3 * self.side(x) + 1e-4 * (self.faint(x**5) + self.dim(x**3))

    model = model_of(function, **{name: nn.Linear(64, 64) for name in ("faint", "dim", "side", "main")})
    samples = list(torch.randn(9, 128, 64))
    return model, torch.export.export(model, (samples[0],)), samples


def test_the_effect_is_the_error_when_no_other_layer_is_quantised_and_sorts_the_table(branches):
    _, program, samples = branches
    result = torch_npu.quantize(program, "int8", samples[:2])
    alone = torch_npu.quantize(program, "int8", samples[:2], skip=["main*", "faint*", "dim*"])
    assert {layer.name: layer.effect for layer in result.layers}["side.weight"] == pytest.approx(alone.error)
    assert max(result.layers, key=lambda layer: layer.error).name == "faint.weight"
    assert [line.split()[0] for line in str(result).splitlines()[1:3]] == ["main.weight", "side.weight"]


@torch.no_grad()
def test_a_budget_is_met_on_other_inputs_by_refining_only_the_layer_that_matters(branches, load, error, tmp_path):
    model, program, samples = branches
    result = torch_npu.quantize(program, "int4-weights", samples, max_error=0.04)
    assert {x.name: x.scheme for x in result.layers if x.scheme != "int4-weights"} == {"main.weight": "int8-weights"}
    x = torch.randn(128, 64)
    assert 0.01 < error(load(result)(x), model(x)) < 0.04
    points = result.tradeoff
    assert [point.error for point in points if point.is_chosen] == [pytest.approx(result.error)]
    assert points[0].error > 0.04 > points[-1].error
    assert points[0].size_bytes < points[-1].size_bytes / 4
    result.save_plot(tmp_path / "plot.svg")
    assert "Modelled time" in (tmp_path / "plot.svg").read_text()


@torch.no_grad()
def test_a_budget_may_be_in_a_metric_of_the_user(branches):
    model, program, samples = branches

    def distance(actual, expected):
        return 1 - torch.cosine_similarity(actual, expected).mean()

    result = torch_npu.quantize(program, "int8", samples, target="edge-tpu", max_error=3e-5, metric=distance)
    assert {layer.name for layer in result.layers if layer.scheme == "int16"} == {"main.weight"}
    x = torch.randn(128, 64)
    assert distance(result.program.module()(x), model(x)) < 3e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 1e-6, "target": "edge-tpu"}, "finest precisions that are allowed give"),
        ({"max_error": 0}, "positive number"),
        ({"max_error": float("nan")}, "positive number"),
        ({"max_error": 0.1, "samples": None}, "max_error needs samples"),
        ({"metric": torch.sub}, "metric must return one number"),
        ({"calibrator": "entropy"}, "no calibrator 'entropy'"),
        ({"target": "abacus"}, "abacus"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    x = torch.randn(4, 8)
    with pytest.raises((ValueError, TypeError), match=message):
        torch_npu.quantize(torch.export.export(nn.Linear(8, 8), (x,)), "int8", **{"samples": [x]} | options)
