"""Introduces the device to PyTorch's Python side. Loading the extension has registered its kernels."""

import atexit
import sys
from types import ModuleType

import torch

from torch_npu import _C, _kernels, npu
from torch_npu._controls import hiding, sanitizer
from torch_npu.compat import ascend, dlpack, fake_quantization, private_isolation, private_torch
from torch_npu.compat.import_hooks import patch_after_import


def _prepare_for_exit() -> None:
    # After Ctrl-C nobody wants to wait for what is still queued.
    _C.prepare_for_exit(isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))


def _teach_dynamo(_: ModuleType) -> None:
    from torch_npu.compat import private_device_tracing

    fake_quantization.add_meta_kernels()
    private_device_tracing.register(npu)


def register_device() -> None:
    # Without the submodules, `from torch.npu.amp import autocast` would load a second copy.
    for submodule in ("amp", "graphs", "memory", "random", "streams"):
        sys.modules[f"torch.npu.{submodule}"] = getattr(npu, submodule)
        private_torch.hide_from_dynamo(getattr(npu, submodule))
    private_isolation.answer_for_each_thread()
    ascend.disable_ascend_branches()
    if hiding.is_asked_for():
        hiding.hide_device()
        vars(torch)["npu"] = sys.modules["torch.npu"] = npu
    else:
        _register_accelerator()


def _register_accelerator() -> None:
    hiding.name_device()
    private_torch.register_device_module("npu", npu)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    private_torch.route_byteswap_through_host()
    private_torch.refuse_to_capture_host_side_optimizers()
    private_torch.take_npu_graphs_from_inductor()
    private_torch.hide_from_data_parallel()
    _kernels.register()
    dlpack.name_the_device()
    dlpack.order_streams()
    patch_after_import(
        {
            "torch._dynamo": _teach_dynamo,
            "torch.utils.flop_counter": private_torch.count_fused_attention,
            "torch.nn.attention.flex_attention": private_torch.admit_to_flex_attention,
        }
    )
    sanitizer.set_site_rules()
    atexit.register(_prepare_for_exit)
    # After the device's own exit handler, so that what this one registers runs first.
    if torch.distributed.is_available() and torch.distributed.is_gloo_available():
        from torch_npu import _distributed

        _distributed.register()
