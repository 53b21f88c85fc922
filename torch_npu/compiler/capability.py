"""Decides which nodes of a graph the compiler takes, by trying each lowering on the shapes that were traced."""

import enum
import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from torch_npu._C import compiler as native
from torch_npu.compat.private_compile import AtenOp, is_dense, traced_value
from torch_npu.compiler import lowering

_NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
_STORAGE_OPS = ("as_strided", "sym_stride", "sym_storage_offset")


class Role(enum.Enum):
    COMPILED = enum.auto()
    # Views and arithmetic on sizes cost nothing, so they are repeated on whichever side needs them. A view that
    # leaves a region therefore still aliases its base.
    FREE = enum.auto()
    EAGER = enum.auto()


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _is_on_one_npu(node: Node) -> bool:
    results = tensors_of(node)
    if not results or results[0].device.type != "npu":
        return False
    inputs = [tensor for source in node.all_input_nodes for tensor in tensors_of(source)]
    return all(
        tensor.layout == torch.strided
        and not tensor.is_nested
        and (tensor.device == results[0].device or (tensor.is_cpu and tensor.dim() == 0 and not lowering.is_view(node)))
        for tensor in results + inputs
    )


def _stand_in(importer: native.Importer, traced: object) -> Any:
    if isinstance(traced, torch.Tensor):
        return importer.placeholder(traced.dtype, [_stand_in(importer, size) for size in traced.shape])
    value = traced_value(traced) if isinstance(traced, _NUMBERS) else None
    if value is None:
        raise native.Refusal("a size or an argument is not known until the graph runs")
    return value


def _agrees(importer: native.Importer, result: object, traced: object) -> bool:
    if not isinstance(traced, torch.Tensor):
        return False
    shape = [_stand_in(importer, size) for size in traced.shape]
    return isinstance(result, native.Value) and result.dtype == traced.dtype and result.shape == shape


def _lowers(node: Node) -> bool:
    importer = native.Importer(torch.get_default_dtype())
    try:
        values = {source: _stand_in(importer, source.meta.get("val")) for source in node.all_input_nodes}
        results, traced = lowering.lower(importer, node, values), node.meta["val"]
        if isinstance(traced, torch.Tensor):
            return _agrees(importer, results, traced)
        return all(
            user.target is operator.getitem and _agrees(importer, results[user.args[1]], user.meta.get("val"))
            for user in node.users
            if user.users
        )
    except native.Refusal:
        return False


def _role(node: Node, roles: dict[Node, Role], storage_is_visible: bool) -> Role:
    if node.op != "call_function":
        return Role.EAGER
    if node.target is operator.getitem:
        return roles[node.all_input_nodes[0]]
    if isinstance(node.meta.get("val"), _NUMBERS):
        if node.target is torch.ops.aten.sym_size.int:
            return Role.EAGER if roles[node.all_input_nodes[0]] is Role.EAGER else Role.FREE
        is_arithmetic = not isinstance(node.target, AtenOp) and not node.kwargs and bool(node.users)
        return Role.FREE if is_arithmetic and not any(map(tensors_of, node.all_input_nodes)) else Role.EAGER
    if not lowering.has_lowering(node) or not _is_on_one_npu(node) or not _lowers(node):
        return Role.EAGER
    if lowering.is_view(node):
        return Role.FREE
    # A region gives its results no gaps, which an op that reads their storage would notice.
    return Role.EAGER if storage_is_visible and not all(map(is_dense, tensors_of(node))) else Role.COMPILED


def assign_roles(graph: Graph) -> dict[Node, Role]:
    targets = {node.target for node in graph.nodes if isinstance(node.target, AtenOp)}
    storage_is_visible = any(name in target.name() for target in targets for name in _STORAGE_OPS)
    roles: dict[Node, Role] = {}
    for node in graph.nodes:
        roles[node] = _role(node, roles, storage_is_visible)
    return roles
