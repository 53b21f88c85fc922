import pytest
import torch

import torch_npu


@pytest.fixture(autouse=True)
def fresh_compiler_and_no_fallback():
    torch.compiler.reset()
    with torch_npu.fallback_policy("error"):
        yield
