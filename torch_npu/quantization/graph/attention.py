"""Attention in the types that a chip multiplies."""

import math
import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule, Node

from torch_npu.compat.private_compile import AtenOp, schema_of
from torch_npu.quantization.graph import editing
from torch_npu.quantization.graph.editing import Role, insert, operand
from torch_npu.quantization.graph.stored_values import base_of, is_input, role_of
from torch_npu.quantization.numerics.roundings import as_half, converted

_aten = torch.ops.aten
_FORMS = (
    _aten.scaled_dot_product_attention.default,
    _aten._scaled_dot_product_flash_attention_for_cpu.default,
    _aten._scaled_dot_product_fused_attention_overrideable.default,
)


def _in_half(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    if mask is not None and mask.is_floating_point():  # A large finite number must stay finite.
        mask = torch.where(mask == -math.inf, mask, mask.clamp(min=torch.finfo(torch.float16).min)).half()
    is_grouped = query.dim() > 2 and key.dim() > 2 and key.shape[-3] not in (1, query.shape[-3])
    halves = as_half(query), as_half(key), as_half(value)
    result = F.scaled_dot_product_attention(*halves, mask, is_causal=causal, scale=scale, enable_gqa=is_grouped)
    return converted(result, query.dtype)


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], -1, -1).flatten(-4, -3)


def _numerators(scores: Tensor, mask: Tensor | None = None, causal: bool = False, scale: float = 1) -> Tensor:
    """Those of a softmax. The greatest is 1, so bytes hold them as well in a long row as in a short one."""
    scores = scores if scale == 1 else scores * scale
    if causal:
        queries, keys = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
        scores = torch.where(keys <= queries[:, None], scores, -math.inf)
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask.to(scores.dtype)
    return (scores - scores.amax(-1, keepdim=True).clamp(min=torch.finfo(scores.dtype).min)).exp()


def _denominators(numerators: Tensor) -> Tensor:
    """A row that is wholly hidden gives zeros."""
    return 1 / numerators.sum(-1, keepdim=True).clamp(min=1)


def _weighted(before: Node, numerators: Node, value: Node) -> Node:
    inverses = insert(before, _denominators, numerators, role=Role.ROWWISE)
    inverses.meta["is_statistic"] = True
    sums = insert(before, _aten.matmul.default, numerators, value)
    sums.meta["label"] = "weighted_values"
    return insert(before, _aten.mul.Tensor, sums, inverses)


def _in_steps(node: Node, query: Node, key: Node, value: Node, mask: Any, causal: bool, scale: float) -> Node:
    traced = query.meta["val"], key.meta["val"]
    if min(x.dim() for x in traced) > 2 and traced[1].shape[-3] not in (1, traced[0].shape[-3]):
        key, value = (insert(node, _repeat_heads, x, traced[0].shape[-3], role=Role.POINTWISE) for x in (key, value))
    scores = insert(node, _aten.matmul.default, query, insert(node, _aten.transpose.int, key, -1, -2))
    scores.meta["label"] = "scores"
    numerators = insert(node, _numerators, scores, mask, causal, scale, role=Role.ROWWISE, like=scores.meta["val"])
    return _weighted(node, numerators, value)


def _like(result: Tensor, order: list[int]) -> Tensor:
    """With the layout that the views which follow were traced on."""
    return result.permute(order).contiguous().permute([order.index(axis) for axis in range(len(order))])


def _varying_like(query: Tensor, key: Tensor) -> Tensor:
    """A query that comes from weights alone, as DETR's first does, would be folded into a constant of float32."""
    return query + key[(0,) * key.dim()] * 0


def _rewrite_fused(node: Node, in_half: bool, varying: set[Node]) -> None:
    assert isinstance(node.target, AtenOp)
    names = [argument.name for argument in schema_of(node.target).arguments]
    given: dict[str, Any] = dict(zip(names, node.args, strict=False)) | node.kwargs
    outputs = [node] if node.target is _FORMS[0] else list(node.users)
    if given.get("dropout_p") or any(x.target is operator.getitem and x.args[1] != 0 for x in outputs):
        return
    if in_half and given["query"] not in varying and given["key"] in varying:
        given["query"] = insert(node, _varying_like, given["query"], given["key"], role=Role.POINTWISE)
    scale = given.get("scale")
    scale = 1 / math.sqrt(given["query"].meta["val"].shape[-1]) if scale is None else scale
    mask = given.get("attn_mask", given.get("attn_bias"))
    if in_half and isinstance(mask, Node) and mask.meta["val"].dtype == torch.float32 and is_input(base_of(mask)):
        mask = insert(node, as_half, mask, role=Role.POINTWISE)  # The chip can do nothing else with it.
        mask.meta["rounds_inputs"] = True
    arguments = given["query"], given["key"], given["value"], mask, given.get("is_causal", False), scale
    traced = outputs[0].meta["val"]
    result = insert(node, _in_half, *arguments, like=traced) if in_half else _in_steps(node, *arguments)
    result.meta["rounds_inputs"] = in_half
    role = Role.POINTWISE if in_half else Role.OTHER  # An integer product cannot write the heads side by side.
    result = insert(node, _like, result, list(traced.dim_order()), role=role, like=traced)
    varying.update([result] * (node in varying))
    for output in outputs:
        editing.replace(output, result)


def _defer_division(product: Node) -> None:
    """Of attention that a model spells out itself."""
    weights = operand(product, 0)
    while weights.target in (_aten.clone.default, _aten.alias.default) and len(weights.users) == 1:
        weights = operand(weights, 0)
    if weights.target is not _aten._softmax.default or len(weights.users) > 1:
        return
    if weights.args[1] in (-1, weights.meta["val"].dim() - 1) and operand(product, 1).meta["val"].dim() > 1:
        numerators = insert(product, _numerators, weights.args[0], role=Role.ROWWISE)
        editing.replace(product, _weighted(product, numerators, operand(product, 1)))


def softmax_inputs(module: GraphModule) -> set[Node]:
    """The values that reach a softmax through nothing but views and elementwise ops, and so may hold a mask."""
    found: set[Node] = set()
    for node in reversed(module.graph.nodes):
        if node.target in (_numerators, _aten._softmax.default, _aten._safe_softmax.default):
            found.update(node.all_input_nodes)
        elif node.target is _in_half:
            found.update(x for x in node.args[3:4] if isinstance(x, Node))
        elif node in found and role_of(node) in (Role.VIEW, Role.POINTWISE):
            found.update(node.all_input_nodes)
    # A product's own result has no mask yet.
    return {node for node in found if node.op != "call_module"}


def rewrite(module: GraphModule, in_half: bool) -> None:
    """As one op in float16, or else as two products with the softmax between them."""
    varying: set[Node] = set()
    for node in module.graph.nodes:
        if is_input(node) or not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
    for node in list(module.graph.nodes):
        if node.target in _FORMS:
            _rewrite_fused(node, in_half, varying)
        elif node.target in (_aten.matmul.default, _aten.bmm.default) and not in_half:
            _defer_division(node)
    module.graph.eliminate_dead_code()
