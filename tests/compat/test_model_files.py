"""A file of each released format version still opens, and computes what it did."""

from pathlib import Path

import torch

import torch_npu


def test_version_1():
    """Its model: `self.total += 1; return {"y": relu(x @ arange(12).view(3, 4) - 9) * self.total, "rows": len(x)}`."""
    model = torch_npu.load(Path(__file__).with_name("model_v1.npu"))
    for total, rows in enumerate((1, 5, 2), start=3):
        x = torch.arange(rows * 3.0).view(rows, 3)
        result = model(x)
        assert torch.equal(result["y"], (x @ torch.arange(12.0).view(3, 4) - 9).relu() * total)
        assert result["rows"] == rows


def test_version_1_with_quantised_layers():
    """Two products by half of `codes`: of x rounded to u8 with scale 1 and zero point 3, and of x itself in nibbles."""
    codes = (torch.arange(20 * 32) % 15 - 7).view(20, 32)
    x = torch.arange(64.0).view(2, 32) - 8.25
    whole, scaled = torch_npu.load(Path(__file__).with_name("quantized_v1.npu"))(x)
    assert torch.equal(whole, x.round().clamp(min=-3) @ (codes.T / 2))
    assert torch.equal(scaled, x @ (codes.T / 2))
