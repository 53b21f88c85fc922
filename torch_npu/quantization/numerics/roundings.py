"""Modules that round an activation, and give it back as floats."""

from typing import cast

import torch
from torch import Tensor, nn

from torch_npu.compat.private_quantization import quantized_ops


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """With no op where there is nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def as_half(x: Tensor) -> Tensor:
    """PyTorch's op for a conversion that is there to quantise. It has no gradient."""
    return x.half() if x.requires_grad else quantized_ops.convert_element_type.no_fuse(x, torch.float16)


class Rounding(nn.Module):
    """While it is ``differentiable``, the gradient passes straight through wherever nothing is clipped."""

    differentiable = False


class ToHalf(Rounding):
    """If it ``feeds_softmax``, a mask's large number is kept finite, as a row of infinities would give NaN."""

    def __init__(self, feeds_softmax: bool = False) -> None:
        super().__init__()
        self.feeds_softmax = feeds_softmax

    def forward(self, x: Tensor) -> Tensor:
        rounded = converted(as_half(x), x.dtype)
        return rounded.clamp(min=torch.finfo(torch.float16).min) if self.feeds_softmax else rounded


class ToCodes(Rounding):
    """By a fixed scale."""

    def __init__(self, dtype: torch.dtype, scale: float, zero: int) -> None:
        super().__init__()
        self.dtype = dtype
        self.grid = scale, zero, torch.iinfo(dtype).min, torch.iinfo(dtype).max

    def forward(self, x: Tensor) -> Tensor:
        floats = converted(x, torch.float32)
        if self.differentiable:
            return converted(torch.fake_quantize_per_tensor_affine(floats, *self.grid), x.dtype)
        codes = quantized_ops.quantize_per_tensor.default(floats, *self.grid, self.dtype)
        return converted(quantized_ops.dequantize_per_tensor.default(codes, *self.grid, self.dtype), x.dtype)


class ToMaskedCodes(ToCodes):
    """The lowest code stands for the ``mask_value``, which no range could reach."""

    def __init__(self, dtype: torch.dtype, scale: float, zero: int, mask_value: float) -> None:
        super().__init__(dtype, scale, zero)
        self.mask_value, self.threshold = mask_value, (torch.iinfo(dtype).min + 0.5 - zero) * scale

    def forward(self, x: Tensor) -> Tensor:
        rounded = super().forward(converted(x, torch.float32))
        return converted(torch.where(rounded < self.threshold, self.mask_value, rounded), x.dtype)


class ToDynamicCodes(Rounding):
    """To bytes that cover the range of each row, or of the whole tensor."""

    def __init__(self, by_row: bool) -> None:
        super().__init__()
        self.by_row = by_row

    def forward(self, x: Tensor) -> Tensor:
        axes = [-1] if self.by_row else list(range(x.dim()))
        seen = x.detach()
        low, high = seen.amin(axes, self.by_row).clamp(max=0), seen.amax(axes, self.by_row).clamp(min=0)
        scales = ((high - low) / 255).clamp(min=2.0**-40)
        zeros = (-low / scales).round()
        if self.differentiable:
            return x + (((seen * (1 / scales) + zeros).round().clamp(0, 255) - zeros) * scales - seen)
        grid = scales, zeros.to(torch.int32), 0, 255, torch.uint8  # On the CPU, a byte less a byte would wrap.
        if self.by_row:
            codes = quantized_ops.quantize_per_token(x, *grid)
            values = quantized_ops.dequantize_per_token(codes, *grid, torch.float32)
        else:
            values = quantized_ops.dequantize_per_tensor.tensor(
                quantized_ops.quantize_per_tensor.tensor(x, *grid), *grid
            )
        return cast(Tensor, values)
