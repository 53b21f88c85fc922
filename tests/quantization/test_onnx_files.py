"""Quantising an ONNX file, and `npu quantize`."""

import os
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import torch_npu
from torch_npu._cli import main

GRAPH = """
<ir_version: 7, opset_import: ["": 13]>
network (float[batch, 4, 6, 6] image, int64[batch] ids) => (float[batch, 8] y) {
    [first] a = Conv <pads = [1, 1, 1, 1]> (image, filters)
    b = Relu(a)
    [second] c = Conv <pads = [1, 1, 1, 1]> (b, filters)
    d = Add(b, c)
    e = Flatten(d)
    [lookup] rows = Gather(table, ids)
    f = Add(e, rows)
    [hidden] g = MatMul(f, matrix)
    [head] y = Gemm <transB = 1> (g, last)
}
"""
SHAPES = {"filters": (4, 4, 3, 3), "table": (500, 144), "matrix": (144, 256), "last": (8, 256)}


@pytest.fixture
def source(tmp_path):
    model = onnx.parser.parse_model(GRAPH)
    weights = {name: (torch.randn(shape) / 6).numpy() for name, shape in SHAPES.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def draw():
    return {"image": torch.randn(32, 4, 6, 6), "ids": torch.randint(500, (32,))}


def on_the_cpu(path, sample):
    session = onnxruntime.InferenceSession(os.fspath(path))
    return torch.from_numpy(session.run(None, {name: value.numpy() for name, value in sample.items()})[0])


@pytest.fixture
def npu(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["npu", "quantize", *map(str, arguments)])
        return main(), capsys.readouterr().out

    return run


@pytest.mark.parametrize(("scheme", "target"), [("int8", "hexagon"), ("int16", "apple-ane"), ("int8-weights", None)])
def test_the_result_is_small_and_runs_here_and_in_onnx_runtime(source, path, error, scheme, target):
    result, sample = torch_npu.quantize(source, scheme, [draw(), tuple(draw().values())], target=target), draw()
    assert [layer.name for layer in result.layers] == ["first", "second", "lookup", "hidden", "head"][
        2 * (not target) :
    ]
    assert all(1e-3 < x.error < 0.03 and 0 < x.effect < result.error for x in result.layers)
    onnx.checker.check_model(os.fspath(result.program), full_check=True)
    torch_npu.export(result.program, path, dimensions={"batch": 32})
    assert path.stat().st_size < 0.35 * source.stat().st_size
    expected = on_the_cpu(source, sample)
    assert error(torch_npu.load(path)(*sample.values()), expected) < 0.06
    assert error(on_the_cpu(result.program, sample), expected) < 0.06


def test_a_budget_is_met(source, error):
    result, sample = torch_npu.quantize(source, "int8", [draw() for _ in range(9)], max_error=0.015), draw()
    assert 0.005 < error(on_the_cpu(result.program, sample), on_the_cpu(source, sample)) < 0.015


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "edge-tpu"}, r"lookup \(Gather\): the target edge-tpu has no gather"),
        ({"scheme": "mxfp4-weights"}, "An ONNX file takes the schemes"),
        ({"samples": [{"image": 1}]}, r"Sample 0 does not fit: the model takes \(image, ids\)"),
        ({"samples": [(torch.ones(3), torch.ones(3))]}, "Sample 0 does not fit"),
        ({"skip": ["tail"]}, "matches no name"),
    ],
)
def test_a_refusal_gives_its_cause(source, options, message):
    with pytest.raises(ValueError, match=message):
        torch_npu.quantize(source, **{"scheme": "int8", "samples": [draw()]} | options)


def test_the_command_takes_an_onnx_file_and_a_stack_of_samples(source, npu, tmp_path, error):
    stacked = {name: torch.stack([draw()[name], draw()[name]]).numpy() for name in draw()}
    np.savez(tmp_path / "samples.npz", image=stacked["image"].astype(float), ids=stacked["ids"].astype(np.int16))
    status, printed = npu(source, "--samples", tmp_path / "samples.npz", "--skip", "head", "-o", tmp_path / "out.onnx")
    assert status == 0
    assert "skip names it" in printed
    sample = draw()
    assert 0 < error(on_the_cpu(tmp_path / "out.onnx", sample), on_the_cpu(source, sample)) < 0.06


def test_the_command_takes_a_saved_program_and_loses_nothing_on_bad_input(npu, tmp_path, path, error):
    model, x, source = torch.nn.Linear(8, 8), torch.randn(4, 8), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(model, (x,)), source)
    np.save(tmp_path / "x.npy", x.numpy())
    np.savez(tmp_path / "other.npz", y=x.numpy())
    (tmp_path / "damaged.npy").write_bytes((tmp_path / "x.npy").read_bytes().replace(b"(4, ", b"((4,"))
    assert npu(source, "--samples", tmp_path / "x.npy", "--target", "edge-tpu", "--scheme", "INT8")[0] == 0
    for arguments, message in [
        ([], "needs samples"),
        (["--samples", tmp_path / "other.npz"], "has the arrays ['y'], and the model takes ['input']"),
        (["--samples", __file__], "not a file of arrays"),
        (["--samples", tmp_path / "damaged.npy"], "not a file of arrays"),
        (["-o", source], "would replace an input"),
        (["-o", tmp_path / "model.onnx"], "must end in .npu or .pt2"),
    ]:
        assert message in npu(source, *arguments)[0]
    assert error(torch_npu.load(path)(x), model(x)) < 0.02
