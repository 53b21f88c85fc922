"""Spells any convolution as one that the chip multiplies in integers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from torch_npu.quantization.graph.editing import insert, operand

_aten = torch.ops.aten


def _convolve(shape: torch.Size, settings: tuple[Any, ...], x: Tensor, rows: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = _aten.convolution.default(x, rows.reshape(shape), bias, *settings)
    return result


def _phase_filters(filters: Tensor, stride: list[int], dilation: list[int], spare: list[int], groups: int) -> Tensor:
    """For a plain convolution that has a channel for each phase of the stride of each of the transposed one's.

    Within a group, the channels of one phase are neighbours, as they will be in the result. ``spare`` is how far the
    output goes on past the last tap.
    """
    reaches = [(size - 1) * gap + 1 for size, gap in zip(filters.shape[2:], dilation, strict=True)]
    taps = [math.ceil((reach + max(more, 0)) / step) for reach, more, step in zip(reaches, spare, stride, strict=True)]
    dense = filters.new_zeros(*filters.shape[:2], *(count * step for count, step in zip(taps, stride, strict=True)))
    places: Any = (..., *(slice(0, reach, gap) for reach, gap in zip(reaches, dilation, strict=True)))
    dense[places] = filters
    pairs = [size for pair in zip(taps, stride, strict=True) for size in pair]
    split = dense.reshape(groups, -1, filters.shape[1], *pairs)
    tap_axes, phase_axes = list(range(3, split.dim(), 2)), list(range(4, split.dim(), 2))
    return split.flip(tap_axes).permute(0, *phase_axes, 2, 1, *tap_axes).reshape(-1, split.shape[1], *taps)


def _interleave(phases: Tensor, groups: int, stride: list[int], before: list[int], after: list[int]) -> Tensor:
    rank = len(stride)
    order = [axis for place in range(2, 2 + rank) for axis in (place + rank + 1, place)]
    sizes = [size * step for size, step in zip(phases.shape[2:], stride, strict=True)]
    image = phases.unflatten(1, (groups, *stride, -1)).permute(0, *order, 1, 2 + rank)
    image = image.reshape(image.shape[0], *sizes, phases.shape[1] // math.prod(stride)).movedim(-1, 1)
    kept = (slice(first, size - last) for first, last, size in zip(before, after, sizes, strict=True))
    result: Tensor = image[(..., *kept)].contiguous()
    return result


def as_plain(node: Node, filters: Tensor, bias: Tensor | None, add: Callable[..., Node]) -> Node:
    """``add`` makes the layer, from its input, filters, bias, operation, groups and traced result."""
    x, rank = operand(node, 0), filters.dim() - 2
    given: Any = node.args
    stride, padding, dilation, extra = (list(each) * (rank // len(each)) for each in (*given[3:6], given[7]))
    is_transposed, groups = given[6], given[8]
    if is_transposed:
        reaches = [(size - 1) * gap + 1 for size, gap in zip(filters.shape[2:], dilation, strict=True)]
        spare = [more - cut for more, cut in zip(extra, padding, strict=True)]
        filters = _phase_filters(filters, stride, dilation, spare, groups)
        bias = None if bias is None else bias.reshape(groups, -1).repeat(1, math.prod(stride)).flatten()
        ends = zip(filters.shape[2:], stride, reaches, spare, strict=True)
        cuts = groups, stride, padding, [count * step - reach - more for count, step, reach, more in ends]
        stride, padding, dilation = [1] * rank, [count - 1 for count in filters.shape[2:]], [1] * rank
    if rank == 3 and padding[0]:  # The instruction pads two axes. A border that is added first is rounded too.
        x = insert(node, _aten.constant_pad_nd.default, x, [0, 0, 0, 0, padding[0], padding[0]])
        padding = [0, *padding[1:]]
    operation = functools.partial(_convolve, filters.shape, (stride, padding, dilation, False, [0] * rank, groups))
    if not is_transposed:
        return add(x, filters, bias, operation, groups, None)
    traced = x.meta["val"]
    like = operation(traced, traced.new_empty(filters.shape), None)
    return insert(node, _interleave, add(x, filters, bias, operation, groups, like), *cuts, like=node.meta["val"])
