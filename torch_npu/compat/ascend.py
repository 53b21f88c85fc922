"""transformers takes any importable ``torch_npu`` for Huawei's Ascend package.

Most of its NPU branches only choose the device, seed it or read its memory, and those are right here too. The ones
that assume Ascend's kernels are turned off. accelerate and timm have none of that kind.
"""

from types import ModuleType
from typing import NoReturn

from torch_npu.compat.import_hooks import patch_after_import


def npu_fusion_attention(*args: object, **kwargs: object) -> NoReturn:
    """Ascend's attention kernel. transformers' models fail to import unless ``torch_npu`` has this name."""
    raise NotImplementedError(
        "npu_fusion_attention belongs to Huawei's torch-npu, and this is torch-npu-emulator. "
        "Use scaled_dot_product_attention (in transformers, attn_implementation='sdpa')."
    )


def disable_ascend_branches() -> None:
    patch_after_import(
        {
            "transformers.integrations.sdpa_attention": _keep_additive_masks,
            "transformers.modeling_flash_attention_utils": _hide_ascend_flash_attention,
            "transformers.modeling_utils": _deny_ascend,
        }
    )


def _keep_additive_masks(module: ModuleType) -> None:
    """For Ascend, SDPA's float masks become booleans, on every device. That silently drops any additive bias."""
    vars(module)["_is_torch_npu_available"] = False


def _deny_ascend(module: ModuleType) -> None:
    """These modules ask only in order to prefer Ascend's FlashAttention to every other, even for a model on a GPU."""
    vars(module)["is_torch_npu_available"] = lambda check_device=False: False


def _hide_ascend_flash_attention(module: ModuleType) -> None:
    """A table there also holds the question itself, and would accept ``flash_attention_2`` with no kernel for it."""
    is_ascend = vars(module).get("is_torch_npu_available")
    for requirements in vars(module).get("FLASH_ATTENTION_COMPATIBILITY_MATRIX", {}).values():
        for key in requirements.keys() & {"supported_devices", "custom_supported_devices"}:
            requirements[key] = tuple(entry for entry in requirements[key] if entry[0] is not is_ascend)
    _deny_ascend(module)
