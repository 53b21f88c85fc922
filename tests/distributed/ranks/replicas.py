"""A small training job, and its comparison with one process that sees the batches of both ranks."""

import torch
from checking import RANK
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor


class Model(nn.Module):
    """Odd sizes leave FSDP's shards uneven."""

    def __init__(self, seed=0, with_unused=False):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Linear(6, 9), nn.LayerNorm(9), nn.GELU(), nn.Linear(9, 3))
        self.unused = nn.Linear(2, 2) if with_unused else None
        self.register_buffer("offset", torch.randn(3))
        self.npu()

    def forward(self, batch):
        return self.layers(batch) + self.offset


def sharded(model, **options):
    for module in (model.layers[0], model.layers[3], model):
        fully_shard(module, **options)
    return model


def backward(model, batch):
    model(batch).float().square().mean().backward()


def train(model, rows=slice(4 * RANK, 4 * RANK + 4), backward=backward):
    # Unlike Adam, SGD shows a wrong scale of the gradients.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for batch in torch.randn(4, 8, 6, generator=torch.Generator().manual_seed(1)):
        optimizer.zero_grad()
        backward(model, batch[rows].npu())
        optimizer.step()
    return optimizer


def whole(tensors):
    return [(each.full_tensor() if isinstance(each, DTensor) else each).detach().cpu() for each in tensors]


def assert_matches_one_process(model, with_unused=False, tolerance=1e-6):
    reference = Model(with_unused=with_unused)
    train(reference, rows=slice(None))
    torch.testing.assert_close(whole(model.parameters()), whole(reference.parameters()), rtol=0, atol=tolerance)
