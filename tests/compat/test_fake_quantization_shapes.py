import torch
import torch._dynamo

from torch_npu.compat import fake_quantization


def test_pytorch_still_has_no_meta_kernels_for_fake_quantisation():
    for name in fake_quantization.KERNELS:
        table = torch._C._dispatch_dump(f"aten::{name}")
        assert [line for line in table.splitlines() if line.startswith("Meta") and "inactive" in line] == []
        assert torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "Meta")
