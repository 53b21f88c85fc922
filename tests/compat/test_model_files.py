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
