"""PyTorch has no meta kernels for its fake quantisation, which therefore cannot be traced with dynamic sizes."""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("aten", "IMPL", "Meta")


def _with_a_mask(x: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


def _alone(x: torch.Tensor, *_: Any) -> torch.Tensor:
    return torch.empty_like(x)


def _gradients(_: torch.Tensor, x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor, *__: Any) -> Any:
    return torch.empty_like(x), scale.new_empty(scale.numel()), zero.new_empty(zero.numel())


KERNELS: dict[str, Callable[..., Any]] = {
    "fake_quantize_per_tensor_affine_cachemask": _with_a_mask,
    "fake_quantize_per_channel_affine_cachemask": _with_a_mask,
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": _with_a_mask,
    "_fake_quantize_learnable_per_tensor_affine": _alone,
    "_fake_quantize_learnable_per_channel_affine": _alone,
    "_fake_quantize_learnable_per_tensor_affine_backward": _gradients,
    "_fake_quantize_learnable_per_channel_affine_backward": _gradients,
}


def add_meta_kernels() -> None:
    for name, kernel in KERNELS.items():
        _library.impl(name, kernel)
