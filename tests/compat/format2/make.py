"""Writes the format 2 samples beside it, with the bits of some runs.

Once a release has written this format, the samples stand for files that people have, and are never made again.
"""

from pathlib import Path

import torch
from torch import nn

import torch_npu

HERE = Path(__file__).parent


class Encode(nn.Module):
    def __init__(self, layer, total):
        super().__init__()
        self.layer = layer
        self.total = nn.Buffer(total)

    def forward(self, x, seen):
        code = self.layer(x).relu()
        self.total.add_(code.sum(0))
        seen.add_(x.shape[0])
        return {"code": code, "rows": x.shape[0]}


class Decode(Encode):
    """It needs the weight in another layout, and an even number of rows."""

    def forward(self, code, index):
        torch._check(code.shape[0] % 2 == 0)
        return ((code + self.total) @ self.layer.weight)[index]


class Search(nn.Module):
    """It has a loop, a generator, the bits of a float, and a size that depends on the data."""

    def forward(self, x):
        (x,) = torch.while_loop(lambda x: x.abs().max() > 1, lambda x: (x / 2,), (x,))
        kept = x[x > 0]
        return kept + torch.rand_like(kept), x.view(torch.int32)


def make_stages(path):
    torch_npu.export(torch.export.export(Search(), (torch.randn(8),)), path)
    model, inputs = torch_npu.load(path), [9 * torch.randn(8), -torch.ones(8), torch.ones(8)]
    torch.save([{"inputs": (x,), "outputs": model(x)} for x in inputs], path.with_suffix(".pt"))


def export(path):
    layer, total = nn.Linear(48, 32), torch.rand(32)
    rows = [{0: torch.export.Dim.DYNAMIC(max=16)}, None]
    encode = torch.export.export(Encode(layer, total), (torch.randn(4, 48), torch.zeros(1)), dynamic_shapes=rows)
    decode = torch.export.export(Decode(layer, total), (torch.randn(4, 32), torch.tensor([0])), dynamic_shapes=rows)
    torch_npu.export({"encode": encode, "decode": decode}, path)


def record(path):
    model, runs = torch_npu.load(path), []
    for rows in (4, 1, 7):
        calls = {
            "encode": (torch.randn(rows, 48), torch.ones(1)),
            "decode": (torch.randn(2 * rows, 32), torch.tensor([rows])),
        }
        for entry, inputs in calls.items():
            after = [x.clone() for x in inputs]
            runs.append({"entry": entry, "inputs": inputs, "outputs": model[entry](*after), "inputs_after": after})
    torch.save(runs, path.with_suffix(".pt"))


if __name__ == "__main__":
    torch.manual_seed(0)
    export(HERE / "codec.npu")
    record(HERE / "codec.npu")
    make_stages(HERE / "stages.npu")
