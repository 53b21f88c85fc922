import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_npu

SDK = Path(torch_npu.__file__).parent / "sdk"


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.fixture(autouse=True)
def no_fallback():
    with torch_npu.fallback_policy("error"):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npu"


@pytest.fixture
def deploy(path):
    """Exports a module or a function to `path`, and loads it."""

    def export_and_load(model, *args, shapes=None, strict=False, **kwargs):
        module = model if isinstance(model, torch.nn.Module) else Function(model)
        torch_npu.export(torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=strict), path)
        return torch_npu.load(path)

    return export_and_load


@pytest.fixture
def npu_run(tmp_path, path):
    """Runs `path` on tensors, arrays or files. Returns the outputs, or the message of a failure."""

    def run(*inputs, model=path):
        files = [given if isinstance(given, Path) else tmp_path / f"in{i}.npy" for i, given in enumerate(inputs)]
        for file, given in zip(files, inputs, strict=True):
            if file is not given:
                np.save(file, given)
        command = [SDK / "bin" / "npu-run", model, *files, "--output-dir", tmp_path / "out"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode in (0, 1), done.stderr
        outputs = sorted((tmp_path / "out").glob("*"), key=lambda file: (len(file.name), file.name))
        return done.stderr if done.returncode else [torch.from_numpy(np.load(file)) for file in outputs]

    return run
