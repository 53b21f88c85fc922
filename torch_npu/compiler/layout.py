"""Gives results the layout that tracing predicted, which later views and kernels count on."""

import operator
from collections.abc import Sequence

import torch
from torch.fx import Node

from torch_npu.compat.private_compile import AtenOp, is_dense, schema_of, traced_value


def traced_strides(traced: torch.Tensor) -> tuple[int | None, ...]:
    return tuple(traced_value(stride) for stride in traced.stride())


def memory_order(strides: Sequence[int | None], shape: Sequence[int | None]) -> list[int]:
    """The axes from the outermost inwards. Of two with one stride, the one of size 1 is the inner."""
    return sorted(range(len(shape)), key=lambda axis: (strides[axis] or 0, shape[axis] != 1, -axis), reverse=True)


def traced_order(traced: torch.Tensor) -> list[int]:
    return memory_order(traced_strides(traced), [traced_value(size) for size in traced.shape])


def strides_like(model: Sequence[int | None], shape: Sequence[int]) -> list[int]:
    """Strides with no gaps, in the order of ``model``."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(memory_order(model, shape)):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return strides


def conform(result: torch.Tensor | None, model: Sequence[int | None]) -> torch.Tensor | None:
    """``result``, copied if its axes are not in the order of the strides ``model``."""
    if result is None or result.stride() == model:
        return result
    wanted = strides_like(model, result.shape)
    if all(size == 1 or a == b for size, a, b in zip(result.shape, result.stride(), wanted, strict=True)):
        return result
    return result.new_empty_strided(result.shape, wanted).copy_(result)


def promised_strides(node: Node) -> tuple[int | None, ...] | None:
    """The traced strides of a new NPU tensor that an eager kernel makes. A fallback may choose others."""
    op = (node.all_input_nodes[0] if node.target is operator.getitem else node).target
    traced = node.meta.get("val")
    if not isinstance(op, AtenOp) or any(result.alias_info for result in schema_of(op).returns):
        return None
    if not isinstance(traced, torch.Tensor) or traced.device.type != "npu" or traced.layout != torch.strided:
        return None
    if traced.is_nested or traced.dim() < 2 or not is_dense(traced):
        return None
    strides = traced_strides(traced)
    return None if None in strides else strides
