"""Quantisation-aware training."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torch_npu


def train(module, points, labels, steps, rate, only=""):
    optimizer = torch.optim.Adam([x for name, x in module.named_parameters() if name.endswith(only)], rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in torch.randint(len(points), (steps, 256)).to(points.device):
        optimizer.zero_grad()
        F.cross_entropy(module(points[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()


def test_training_recovers_the_accuracy_that_rounding_lost(load):
    """The classes are rings with no gap between them, so any shift of a boundary costs accuracy."""
    points = torch.rand(16000, 2) * 8 - 4
    labels = (points.norm(dim=1) * 1.2).long() % 2
    model = nn.Sequential(
        nn.Linear(2, 16), nn.SiLU(), nn.Linear(16, 16), nn.SiLU(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2)
    )
    train(model, points[::2], labels[::2], 1500, 0.02)
    program = torch.export.export(model, (points[:256],), dynamic_shapes=[{0: Dim("batch", max=8000)}])
    options = {"scheme": "mxfp4-weights", "samples": [points[::2]]}

    def accuracy(run):
        return run(points[1::2]).argmax(1).eq(labels[1::2]).float().mean().item()

    exact, rounded = accuracy(model), accuracy(load(torch_npu.quantize(program, **options)))
    prepared = torch_npu.prepare_qat(program, **options).to("npu")
    assert accuracy(lambda x: prepared(x.npu()).cpu()) == pytest.approx(rounded, abs=1e-3)
    compiled = torch.compile(prepared, backend="npu")
    for only in ("", "bias"):  # Weights that sit between two codes keep flipping, so the biases settle last.
        train(compiled, points[::2].npu(), labels[::2].npu(), 400, 0.01, only)
    trained = accuracy(load(prepared.convert()))
    print(f"Accuracy: {exact:.1%} in float32, {rounded:.1%} after rounding, {trained:.1%} after training")
    assert accuracy(model) == exact
    assert exact - rounded > 0.02
    assert trained - rounded > (exact - rounded) / 2


@pytest.mark.parametrize(
    ("scheme", "target", "compiles"),
    [
        ("int8", "edge-tpu", True),
        ("int8", "hexagon", False),
        ("int8-dynamic", None, False),
        ("int4-weights", None, False),
    ],
)
def test_the_file_computes_what_was_trained(model_of, load, error, scheme, target, compiles):
    def function(self, ids):
        x = self.norm(self.mix((self.table(ids) + torch.arange(6)[:, None] / 6).mT)).mT
        return self.head(self.block(x).mean(1))

    block = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    parts = {"table": nn.Embedding(20, 16), "mix": nn.Conv1d(16, 16, 3, padding=1), "norm": nn.BatchNorm1d(16)}
    model, ids = model_of(function, block=block, head=nn.Linear(16, 4), **parts), torch.randint(20, (8, 6))
    original = model(ids)
    prepared = torch_npu.prepare_qat(torch.export.export(model, (ids,)), scheme, [ids], target=target).to("npu")
    run = torch.compile(prepared, backend="npu", fullgraph=True) if compiles else prepared
    optimizer = torch.optim.Adam(prepared.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        run(ids.npu()).square().mean().backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in prepared.parameters())
    shipped = load(prepared.convert())(ids)
    assert error(shipped, prepared(ids.npu()).cpu()) < 0.01
    assert error(shipped, original) > 0.2
    assert torch.equal(model(ids), original)
