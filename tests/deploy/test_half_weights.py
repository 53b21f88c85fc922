"""Models in float16 and bfloat16 keep their weights in 16 bits."""

import pytest
import torch
from torch import nn


class TiedLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(1000, 200), nn.Linear(200, 200)

    def forward(self, tokens):
        return self.layer(self.table(tokens)).relu() @ self.table.weight.T


def inverted_bottleneck():
    def layer(*sizes, **options):
        norm = nn.BatchNorm2d(sizes[1])
        nn.init.normal_(norm.running_mean)
        return nn.Conv2d(*sizes, **options), norm, nn.ReLU6()

    return nn.Sequential(*layer(96, 400, 1), *layer(400, 400, 3, groups=400, padding=1), *layer(400, 96, 2))


CASES = {
    "one token": (TiedLanguageModel, lambda: torch.randint(1000, (1, 1))),
    "many tokens": (TiedLanguageModel, lambda: torch.randint(1000, (2, 25))),
    "image": (inverted_bottleneck, lambda: torch.randn(1, 96, 7, 7)),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("case", CASES)
def test_a_file_holds_two_bytes_a_weight_and_gives_the_compiled_bits(deploy, path, case, dtype):
    build, example = CASES[case]
    model, x = build().eval().to(dtype), example()
    x = x.to(dtype) if x.is_floating_point() else x
    actual = deploy(model, x)(x)
    assert path.stat().st_size < 2.5 * sum(weight.numel() for weight in model.parameters())
    with torch.no_grad():
        expected = model(x)
        assert (actual.float() - expected.float()).norm() < 0.01 * expected.float().norm()
        assert torch.equal(actual, torch.compile(model.npu(), backend="npu")(x.npu()).cpu())
