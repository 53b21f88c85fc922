"""Gathers and running sums as comparisons and plain sums, for a chip that has no instruction for them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from torch_npu.compat.private_compile import traced_value
from torch_npu.quantization.graph import editing
from torch_npu.quantization.graph.editing import Constants, insert, operand

_aten = torch.ops.aten
_MOST_COMPARISONS = 1 << 26


def _positions(like: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=like.device)


def _checked(index: Tensor, size: int, wraps: bool) -> Tensor:
    index = torch.where(index < 0, index + size, index) if wraps else index
    _aten._assert_async.msg(((index >= 0) & (index < size)).all(), "an index is outside its axis")
    return index


def _only(is_taken: Tensor, source: Tensor, axis: int) -> Tensor:
    if source.dtype == torch.bool:
        return (is_taken & source).any(axis)
    return torch.where(is_taken, source, 0).sum(axis).to(source.dtype)


def _select(source: Tensor, axis: int, index: Tensor) -> Tensor:
    """The axes of ``index`` take the place of ``axis``."""
    rows = source.movedim(axis, -1)
    is_taken = index.reshape(-1, 1) == _positions(index, rows.shape[-1])
    taken = _only(is_taken, rows.unsqueeze(-2), -1).movedim(-1, axis)
    return taken.reshape(*source.shape[:axis], *index.shape, *source.shape[axis + 1 :]).contiguous()


def _index_select(source: Tensor, axis: int, index: Tensor) -> Tensor:
    return _select(source, axis % source.dim(), _checked(index.reshape(-1), source.shape[axis], False))


def _embedding(table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return _select(table, 0, _checked(index, table.shape[0], False))


def _index(source: Tensor, indices: list[Tensor | None]) -> Tensor:
    """The tensors among ``indices`` are neighbours."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    places: Any = 0
    for axis, index in given:
        places = places * source.shape[axis] + _checked(index, source.shape[axis], True)
    return _select(source.flatten(given[0][0], given[-1][0]), given[0][0], places)


def _gather(source: Tensor, axis: int, index: Tensor) -> Tensor:
    axis %= source.dim()
    source = source[tuple(slice(None if each == axis else size) for each, size in enumerate(index.shape))]
    is_taken = _checked(index, source.shape[axis], False)[..., None] == _positions(index, source.shape[axis])
    return _only(is_taken, source.unsqueeze(-1).transpose(axis, -1), -1).contiguous()


def _cumsum(source: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    places = _positions(source, source.shape[axis])
    terms = torch.where(places <= places[:, None], source.to(dtype).movedim(axis, -1).unsqueeze(-2), 0)
    return terms.sum(-1).to(dtype).movedim(-1, axis).contiguous()


def _repeat_pixels(image: Tensor, down: int, across: int) -> Tensor:
    return image[:, :, :, None, :, None].expand(-1, -1, -1, down, -1, across).flatten(4).flatten(2, 3)


def _reshaped(source: Tensor, shape: list[int]) -> Tensor:
    return source.reshape(shape)


def _takes_all_in_order(node: Node, constants: Constants) -> bool:
    """As the indexing is with which transformers builds a mask."""
    source, *indices = node.all_input_nodes
    sizes = source.meta["val"].shape
    if not all(index in constants for index in indices) or not all(isinstance(size, int) for size in sizes):
        return False
    places = torch.arange(math.prod(sizes), device=source.meta["val"].device).view(sizes)
    args: Any = torch.fx.map_arg(node.args, lambda x: places if x is source else constants.value(x))
    assert callable(node.target)
    return torch.equal(node.target(*args).flatten(), places.flatten())


def _by_comparing(node: Node) -> tuple[Callable[..., Tensor], tuple[Any, ...], list[int]] | None:
    """With its arguments, and the axes of the source that each result is compared along."""
    args: Any = node.args
    if node.target is _aten.index.Tensor:
        axes = [axis for axis, index in enumerate(args[1]) if index is not None]
        are_integers = all(index is None or index.meta["val"].dtype != torch.bool for index in args[1])
        return (_index, args, axes) if are_integers and len(axes) == axes[-1] - axes[0] + 1 else None
    if node.target is _aten.embedding.default:
        return _embedding, args, [0]
    if node.target is _aten.cumsum.default:
        return _cumsum, (*args[:2], node.meta["val"].dtype), [args[1]]
    if node.target in (_aten.gather.default, _aten.index_select.default):
        return _gather if node.target is _aten.gather.default else _index_select, args[:3], [args[1]]
    return None


def rewrite(node: Node, constants: Constants) -> None:
    """Leaves the node as it is if there is no other way, or that would take too long."""
    if not node.args or not isinstance(node.args[0], Node) or not isinstance(node.meta.get("val"), Tensor):
        return
    source, result = operand(node, 0).meta["val"], node.meta["val"]
    if node.target is _aten.upsample_nearest2d.default:
        pairs = list(zip(result.shape[2:], source.shape[2:], strict=True))
        factors = [new // old for new, old in pairs if new % old == 0]
        if len(factors) == 2 and all(
            scale in (None, factor) for scale, factor in zip(node.args[2:], factors, strict=False)
        ):
            editing.replace(node, insert(node, _repeat_pixels, node.args[0], *factors, like=result))
    elif (found := _by_comparing(node)) and source.dim() > 0:
        function, args, axes = found
        if function is not _cumsum and _takes_all_in_order(node, constants):
            editing.replace(node, insert(node, _reshaped, args[0], list(result.shape), role=editing.Role.VIEW))
        elif traced_value(result.numel() * math.prod(source.shape[axis] for axis in axes)) <= _MOST_COMPARISONS:
            editing.replace(node, insert(node, function, *args, like=result))
