"""Products of 8-bit and 4-bit floats with scales. Each factor is scaled in float32, which holds its codes exactly."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

_aten = torch.ops.aten
# The rows and the columns that share a scale, where a factor's rows are those of the result. 0 is all of them.
_BLOCKS = {
    ScalingType.TensorWise: (0, 0),
    ScalingType.RowWise: (1, 0),
    ScalingType.BlockWise1x16: (1, 16),
    ScalingType.BlockWise1x32: (1, 32),
    ScalingType.BlockWise1x128: (1, 128),
    ScalingType.BlockWise128x128: (128, 128),
}


def _blocks_in(size: int, block: int) -> int:
    return (size + block - 1) // block if block else 1


def _decoded(codes: Tensor) -> Tensor:
    """A byte of E2M1 holds two neighbours of a row, the first in its low bits."""
    if codes.dtype != torch.float4_e2m1fn_x2:
        return codes.float()
    pairs = codes.view(torch.uint8)
    nibbles = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).float()
    body = nibbles % 8
    size = torch.where(body <= 4, body / 2, torch.where(body == 7, 6, body - 2))
    return torch.where(nibbles >= 8, -size, size)


def _unswizzled(scales: Tensor, rows: int, columns: int) -> Tensor:
    """From tiles of 128 x 4, in each of which the rows that are 32 apart lie together."""
    down, across = _blocks_in(rows, 128), _blocks_in(columns, 4)
    if scales.numel() != down * across * 512:
        raise RuntimeError(f"Expected {down * across * 512} swizzled scales, but got {scales.numel()}")
    tiles = scales.reshape(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.reshape(down * 128, across * 4)[:rows, :columns]


def _scaled(values: Tensor, scales: Tensor, block: tuple[int, int], is_swizzled: bool = False) -> Tensor:
    """``scales`` has a row for each block of rows."""
    shape = [_blocks_in(size, each) for size, each in zip(values.shape, block, strict=True)]
    scales = _unswizzled(scales.float(), *shape) if is_swizzled else scales.float()
    if scales.numel() != shape[0] * shape[1] or (min(shape) > 1 and list(scales.shape) != shape):
        raise RuntimeError(f"A factor of {list(values.shape)} needs {shape} scales, but got {list(scales.shape)}")
    scales = scales.reshape(shape)
    for axis, each in enumerate(block):
        if each > 1:
            scales = scales.index_select(axis, torch.arange(values.shape[axis], device=values.device) // each)
    return values * scales


def _factors(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The second is transposed."""
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise RuntimeError(f"The shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied as matrices")
    if not all(x.is_floating_point() and x.itemsize == 1 for x in (a, b)):
        raise RuntimeError(f"Expected both inputs to be fp8 or fp4 types, but got {a.dtype} and {b.dtype}")
    return _decoded(a), _decoded(b.t())


def _product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and bias.numel() != right.shape[0]:
        raise RuntimeError(f"The bias must have {right.shape[0]} elements, but has {bias.numel()}")
    product = left @ right.t()
    return product if bias is None else product + bias.float().flatten()


def _scaled_by_shape(values: Tensor, scales: Tensor, is_right: bool) -> Tensor:
    if scales.dtype in (torch.float8_e8m0fnu, torch.float8_e4m3fn):
        return _scaled(values, scales, (1, 32 if scales.dtype == torch.float8_e8m0fnu else 16), is_swizzled=True)
    if scales.dtype != torch.float32 or (scales.numel() != 1 and scales.dim() != 2):
        raise RuntimeError(
            f"Expected one float32 scale or a matrix of them, but got {scales.dtype} {list(scales.shape)}"
        )
    if scales.numel() == 1:
        return _scaled(values, scales, (0, 0))
    scales = scales.t() if is_right else scales
    return _scaled(values, scales, (1 if scales.shape[0] == values.shape[0] else 128, 128 * (scales.shape[1] > 1)))


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    left, right = _factors(a, b)
    result = _product(_scaled_by_shape(left, scale_a, False), _scaled_by_shape(right, scale_b, True), bias)
    dtype = out_dtype or a.dtype
    return (result * scale_result.reshape(()) if scale_result is not None and dtype.itemsize == 1 else result).to(dtype)


def _scaled_by_recipe(
    values: Tensor, scales: Sequence[Tensor], recipes: Sequence[int], swizzles: Sequence[int]
) -> Tensor:
    for index, (each, recipe) in enumerate(zip(scales, map(ScalingType, recipes), strict=True)):
        is_swizzled = list(swizzles[index : index + 1]) == [SwizzleType.SWIZZLE_32_4_4.value]
        if recipe == ScalingType.BlockWise128x128:  # Its rows follow the inner axis, and are padded.
            each = each.t()[:, : _blocks_in(values.shape[1], 128)]
        values = _scaled(values, each, _BLOCKS[recipe], is_swizzled and recipe != ScalingType.TensorWise)
    return values


def scaled_mm_by_recipes(
    a: Tensor,
    b: Tensor,
    scale_a: Sequence[Tensor],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: Sequence[Tensor],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    if contraction_dim and [axis % 2 for axis in contraction_dim] != [1, 0]:
        raise NotImplementedError(f"The NPU contracts a scaled product over the axes [1, 0], not {contraction_dim}")
    left, right = _factors(a, b)
    left = _scaled_by_recipe(left, scale_a, recipe_a, swizzle_a)
    return _product(left, _scaled_by_recipe(right, scale_b, recipe_b, swizzle_b), bias).to(out_dtype or a.dtype)


KERNELS: dict[Any, Callable[..., Tensor]] = {
    _aten._scaled_mm.default: scaled_mm,
    _aten._scaled_mm_v2.default: scaled_mm_by_recipes,
}
