"""Predicts which floats a chip would have to keep in memory, between one instruction and another.

Inside an instruction, values are in its accumulators and are not rounded.
"""

import operator
from collections.abc import Container, Iterator

import torch
from torch.fx import Graph, Node

from torch_npu.compiler import fx
from torch_npu.quantization.graph.editing import Role, holds_floats, is_written, operand

_aten = torch.ops.aten
_REDUCTIONS = (
    _aten.sum, _aten.mean, _aten.amax, _aten.amin, _aten.var, _aten.var_mean, _aten.std, _aten.linalg_vector_norm,
)  # fmt: skip
_NORMS = (_aten._softmax, _aten._safe_softmax, _aten._log_softmax, _aten.native_layer_norm, _aten.native_group_norm)
_POINTWISE = (_aten._to_copy, _aten._native_batch_norm_legit_no_training, _aten.masked_fill, _aten.gelu)
# The compiler rounds the pieces of these, if only a rounding reads them.
_JOINTS = (_aten.constant_pad_nd.default, _aten.cat.default)
Edge = tuple[Node, Node]  # A reader, and its operand.


def role_of(node: Node) -> Role:
    if "role" in node.meta:
        role: Role = node.meta["role"]
        return role
    if node.target is operator.getitem:
        return Role.VIEW if fx.is_view(operand(node, 0)) else Role.POINTWISE
    packet = getattr(node.target, "overloadpacket", None)
    if fx.is_view(node):
        return Role.VIEW
    if packet in _REDUCTIONS or packet in _NORMS:
        return Role.ROWWISE
    return (
        Role.POINTWISE
        if packet in _POINTWISE or torch.Tag.pointwise in getattr(node.target, "tags", ())
        else Role.OTHER
    )


def base_of(node: Node) -> Node:
    while role_of(node) is Role.VIEW:
        node = operand(node, 0)
    return node


def is_input(node: Node) -> bool:
    return node.op == "placeholder" or (node.op == "get_attr" and is_written(node))


def _edges_from(node: Node) -> Iterator[Edge]:
    for user in node.users:
        if role_of(user) is Role.VIEW and user.args[0] is node:
            yield from _edges_from(user)
        elif role_of(user) is not Role.VIEW and fx.tensors_of(user) and user.target is not _aten.copy_.default:
            yield user, node


def _is_whole(view: Node) -> bool:
    """If not, its producer cannot round it on the way out."""
    while role_of(view) is Role.VIEW:
        if view.target in (operator.getitem, _aten.slice.Tensor, _aten.select.int):
            return False
        view = operand(view, 0)
    return True


def stored_edges(graph: Graph, rounding: Container[Edge]) -> Iterator[Edge]:
    """The edges that cross between instructions, but for those whose readers do their own ``rounding``."""
    nodes = [node for node in graph.nodes if role_of(node) is not Role.VIEW and fx.tensors_of(node)]
    places = {node: place for place, node in enumerate(nodes)}
    roles = {node: role_of(node) for node in nodes}
    open_edges: dict[Node, list[Edge]] = {}
    for node in reversed(nodes):
        open_edges[node] = [
            (reader, view)
            for reader, view in _edges_from(node)
            if not ((reader, view) in rounding and (_is_whole(view) or is_input(node)))
            and not (reader.target in _JOINTS and not open_edges[reader])
        ]
        # A square or a mask would not fit 16 bits, and goes with the reduction that it is for.
        readers = [(roles[reader], (reader, view) in rounding) for reader, view in _edges_from(node)]
        if (
            roles[node] is Role.POINTWISE
            and set(readers) == {(Role.ROWWISE, False)}
            and node.target is not operator.getitem
        ):
            roles[node] = Role.ROWWISE
    first: dict[Node, Node] = {}  # Of the instruction that computes each value that depends on float data.
    for node in nodes:
        sources = [first[base] for base in map(base_of, node.all_input_nodes) if base in first]
        if not sources and node.op != "call_module" and not (is_input(node) and holds_floats(node)):
            continue
        latest = max(sources, key=places.__getitem__, default=node)
        is_program = roles[latest] in (Role.POINTWISE, Role.ROWWISE)
        joins = (roles[node] is Role.POINTWISE and not is_input(latest)) or (roles[node] is Role.ROWWISE and is_program)
        first[node] = latest if joins else node
    for node, start in first.items():
        is_statistic = node.meta.get("is_statistic") or getattr(node.target, "overloadpacket", None) in _REDUCTIONS
        if holds_floats(node) and not is_statistic:
            yield from (edge for edge in open_edges[node] if first[edge[0]] is not start)
