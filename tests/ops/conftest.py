import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_npu


@pytest.fixture(autouse=True)
def no_fallback():
    with torch_npu.fallback_policy("error"):
        yield


def copies(inputs, device):
    """Copies with the same strides and offsets, which `to` keeps only for dense tensors."""

    def copy(tensor):
        storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(device, copy=True)
        return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return tree_map_only(torch.Tensor, copy, inputs)


def significant_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


def assert_same(actual, expected, tolerance, check_strides=True):
    for place, (got, want) in enumerate(zip(tree_leaves(actual), tree_leaves(expected), strict=True)):
        assert got.device.type == "npu"
        usual = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
        limit = (usual[want.dtype] if tolerance is None else tolerance) if want.is_floating_point() else 0
        torch.testing.assert_close(
            got.cpu(), want, rtol=limit, atol=limit, equal_nan=True, msg=lambda text, at=place: f"result {at}: {text}"
        )
        if check_strides:
            assert significant_strides(got) == significant_strides(want), f"result {place}"


@pytest.fixture
def eager_parity():
    """Checks that a function gives the CPU's values, dtypes and strides, and changes its inputs as the CPU does."""

    def check(function, *inputs, tolerance=None):
        on_device, on_host = copies(inputs, "npu"), copies(inputs, "cpu")
        assert_same((function(*on_device), on_device), (function(*on_host), on_host), tolerance)

    return check


@pytest.fixture
def compiled_parity():
    """Checks that a function compiles into one graph, which gives the values and dtypes of eager mode on the CPU."""

    def check(function, *inputs, tolerance=None):
        on_device, on_host = copies(inputs, "npu"), copies(inputs, "cpu")
        torch.compiler.reset()
        actual = torch.compile(function, backend="npu", fullgraph=True, dynamic=False)(*on_device)
        assert_same((actual, on_device), (function(*on_host), on_host), tolerance, check_strides=False)

    return check


@pytest.fixture(params=["eager", "compiled"])
def parity(request):
    return request.getfixturevalue(f"{request.param}_parity")


@pytest.fixture
def refused():
    """Checks that the CPU refuses a call, and that the NPU raises the same kind of error without falling back."""

    def check(function, *inputs):
        with pytest.raises((RuntimeError, IndexError, ValueError)) as on_host:
            function(*copies(inputs, "cpu"))
        with pytest.raises(IndexError if on_host.type is IndexError else RuntimeError) as on_device:
            function(*copies(inputs, "npu"))
        assert not isinstance(on_device.value, torch_npu.FallbackError)

    return check
