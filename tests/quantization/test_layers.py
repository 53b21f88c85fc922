"""Every stored matrix is quantised, however its product is spelled, or is listed with the reason."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torch_npu


def spellings(self, x):
    flat = x.flatten(0, 1)
    return (
        x @ self.transposed.mT
        + F.linear(x, self.sliced[64:])
        + torch.einsum("bti,oi->bto", x, self.summed)
        + (self.left @ x.mT).mT
        + torch.addmm(flat, flat, self.scaled * 2, beta=0.5, alpha=2).view_as(x)
        + (x.unflatten(-1, (2, 32)).transpose(1, 2) @ self.heads).transpose(1, 2).flatten(2)
    )


@pytest.mark.parametrize("scheme", ["int8", "int8-weights"])
@torch.no_grad()
def test_any_spelling_of_a_product_is_a_layer(model_of, load, error, instructions, scheme):
    weights = {name: torch.randn(64, 64) for name in ("transposed", "summed", "left", "scaled")}
    weights |= {"sliced": torch.randn(128, 64), "heads": torch.randn(2, 32, 32)}
    model, x = model_of(spellings, **weights), torch.randn(3, 5, 64)
    program = torch.export.export(model, (x,), dynamic_shapes=[({0: Dim("batch", max=8)},)])
    result = torch_npu.quantize(program, scheme, [x])
    assert (sorted(layer.name for layer in result.layers), result.left) == (sorted(weights), [])
    loaded = load(result)
    assert error(loaded(x[:2]), model(x[:2])) < 0.03
    assert scheme != "int8" or not any("matmul" in line for line in instructions(loaded, x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@torch.no_grad()
def test_recurrent_weights_are_layers(model_of, load, error, kind):
    model, x = model_of(lambda self, x: self.cell(x)[0], cell=kind(16, 32)), torch.randn(3, 4, 16)
    result = torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x])
    assert ({layer.name for layer in result.layers}, result.left) == ({"cell.weight_ih_l0", "cell.weight_hh_l0"}, [])
    assert error(load(result)(x), model(x)) < 0.03


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.ConvTranspose2d(4, 6, (3, 4), (2, 3), (1, 0), (1, 2), groups=2), (2, 4, 5, 6)),
        (lambda: nn.ConvTranspose1d(4, 3, 3, 4, 2, 1, dilation=2), (2, 4, 7)),
        (lambda: nn.Conv3d(3, 4, 3, padding=1), (1, 3, 4, 5, 6)),
        (lambda: nn.Conv3d(5, 5, 3, (1, 2, 1), 1, groups=5), (2, 5, 4, 5, 6)),
        (lambda: nn.Conv3d(5, 5, (3, 1, 1), padding=(1, 0, 0), groups=5), (2, 5, 4, 5, 6)),
        (lambda: nn.ConvTranspose3d(4, 3, 3, 2, 1), (1, 4, 3, 4, 5)),
    ],
    ids=["transposed", "dilated", "volume", "depthwise_volume", "through_time", "transposed_volume"],
)
@torch.no_grad()
def test_any_convolution_runs_on_integers(load, error, layer, shape):
    model, x = layer(), torch.randn(shape)
    result = torch_npu.quantize(torch.export.export(model, (x,)), "int8", [x], target="edge-tpu")
    assert error(load(result)(x), model(x)) < 0.02


@pytest.mark.parametrize(("scheme", "bits", "tolerance"), [("int8", 9.5, 0.03), ("int4-weights", 5.6, 0.15)])
@torch.no_grad()
def test_a_table_that_is_tied_to_a_product_is_stored_once(model_of, load, path, error, scheme, bits, tolerance):
    model = model_of(
        lambda self, ids: F.linear(self.table(ids).tanh(), self.table.weight), table=nn.Embedding(3001, 128)
    )
    ids = torch.tensor([[0, 17, 3000], [2999, 16, 15]])
    loaded = load(torch_npu.quantize(torch.export.export(model, (ids,)), scheme, [ids]))
    assert path.stat().st_size * 8 < bits * model.table.weight.numel()
    assert error(loaded(ids), model(ids)) < tolerance
    with pytest.raises((RuntimeError, IndexError), match="index"):
        loaded(ids + 1)  # The last panel has room for this row.
    torch_npu.reset_device()


def test_what_stays_in_floats_is_listed(model_of):
    def function(self, x):
        self.history.copy_(x[0])
        return self.kept(self.layer(self.filter(x) + self.positions)) @ self.history

    layers = {"layer": nn.Linear(8, 8), "kept": nn.Linear(8, 8), "filter": nn.Conv1d(8, 8, 1)}
    model = model_of(function, positions=torch.randn(8, 8), **layers)
    model.history = nn.Buffer(torch.zeros(8, 8))
    result = torch_npu.quantize(torch.export.export(model, (torch.randn(1, 8, 8),)), "int8-weights", skip="kept*")
    assert dict(result.left) == {
        "filter.weight": "int8-weights is not for convolutions",
        "kept.weight": "skip names it",
        "positions": "it is read by add, and is not a layer's weight",
        "history": "the program changes it",
    }
    assert all(name in str(result) for name, _ in result.left)


@pytest.mark.parametrize(
    ("scheme", "bits", "tolerance", "instruction"),
    [
        ("int16", 9.5, 0.01, "integer_convolution"),
        ("int8-dynamic", 10, 0.02, "integer_convolution"),
        ("fp8-weights", 9.5, 0.05, "matmul"),
        ("mxfp4-weights", 5.5, 0.2, "matmul"),
    ],
)
@torch.no_grad()
def test_a_scheme_gives_a_small_file_that_computes_what_its_program_does(
    load, path, error, instructions, scheme, bits, tolerance, instruction
):
    model, x = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256)), torch.randn(64, 256)
    result = torch_npu.quantize(torch.export.export(model, (x,)), scheme, [x])
    loaded = load(result)
    assert path.stat().st_size * 8 < bits * 2 * 256 * 512
    assert error(loaded(x), model(x)) < tolerance
    assert error(loaded(x), result.program.module()(x)) < 1e-3
    assert {line.partition("(")[0] for line in instructions(loaded, x)} - {"vector"} == {instruction}


@torch.no_grad()
def test_codes_from_torchao_are_stored_and_multiplied_as_bytes(path, instructions):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model, x = nn.Sequential(nn.Linear(256, 256)), torch.randn(4, 256)
    quantize_(model, Int8WeightOnlyConfig())
    torch_npu.export(torch.export.export(model, (x,)), path)
    assert path.stat().st_size < 1.3 * 256 * 256
    loaded = torch_npu.load(path)
    torch.testing.assert_close(loaded(x), model(x))
    assert instructions(loaded, x)[0].startswith("scaled_matmul")
