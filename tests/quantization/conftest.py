import pytest
import torch

import torch_npu


class Model(torch.nn.Module):
    """`function` takes the module, whose parts are the keywords, and then the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, torch.nn.Parameter(part) if isinstance(part, torch.Tensor) else part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture(autouse=True)
def no_fallback():
    with torch_npu.fallback_policy("error"):
        yield


@pytest.fixture
def model_of():
    return lambda function, **parts: Model(function, **parts).eval()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npu"


@pytest.fixture
def load(path):
    def export_and_load(result):
        torch_npu.export(result.program, path)
        return torch_npu.load(path)

    return export_and_load


@pytest.fixture
def error():
    return lambda actual, expected: ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


@pytest.fixture
def instructions():
    def of_a_run(loaded, *inputs):
        with torch_npu.profile() as profile:
            loaded(*inputs)
        return [row.instruction for row in profile.rows]

    return of_a_run
