"""Decides which nodes of a graph the compiler takes, by trying each lowering on the shapes that were traced."""

import enum
import operator
from collections.abc import Collection

import torch
from torch.fx import Graph, Node

from torch_npu import npu
from torch_npu._C import timing
from torch_npu.compat.private_compile import AtenOp, is_dense
from torch_npu.compiler import fx
from torch_npu.compiler.fx import is_number, tensors_of

_STORAGE_OPS = ("as_strided", "sym_stride", "sym_storage_offset")


class Role(enum.Enum):
    COMPILED = enum.auto()
    # Views and arithmetic on sizes cost nothing, so they are repeated on whichever side needs them. A view that
    # leaves a region therefore still aliases its base.
    FREE = enum.auto()
    EAGER = enum.auto()


def _is_tensor_op(node: Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem and bool(tensors_of(node))


class Capabilities:
    """The role of each node of a graph, and for each op that is left out of the regions, the reason.

    With ``precision``, floats count as that type. The NPU's tensors are on the device type ``home``.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Collection[Node],
        target: timing.Target,
        precision: torch.dtype | None = None,
        home: str = "npu",
    ) -> None:
        self._home = home
        targets = {node.target for node in graph.nodes if isinstance(node.target, AtenOp)}
        self._storage_is_visible = any(name in target.name() for target in targets for name in _STORAGE_OPS)
        # Beside NPU tensors, CPU ones are where the program wants them.
        on_host = all(tensor.is_cpu for node in graph.nodes for tensor in tensors_of(node))
        self.offloads = on_host and npu.is_available()
        self.roles: dict[Node, Role] = {}
        self.refusals: dict[Node, str] = {}
        objections = {node: self._objection(node) for node in graph.nodes if _is_tensor_op(node)}
        refused = fx.refusals((node for node, found in objections.items() if not found), weights, target, precision)
        for node in graph.nodes:
            if node not in objections:
                self.roles[node] = self._role_of_other(node)
            elif reason := objections[node] or refused.get(node) or self._objection_to_gaps(node):
                self.refuse(node, reason)
            else:
                self.roles[node] = Role.FREE if fx.is_view(node) else Role.COMPILED

    def refuse(self, node: Node, reason: str) -> None:
        self.roles[node] = Role.EAGER
        if node.target is not operator.getitem:
            self.refusals[node] = reason

    def _role_of_other(self, node: Node) -> Role:
        if node.op != "call_function":
            return Role.EAGER
        if node.target is operator.getitem:
            return self.roles[node.all_input_nodes[0]]
        if node.target is torch.ops.aten.sym_size.int:
            return Role.EAGER if self.roles[node.all_input_nodes[0]] is Role.EAGER else Role.FREE
        is_arithmetic = is_number(node.meta.get("val")) and fx.is_arithmetic(node) and bool(node.users)
        return Role.FREE if is_arithmetic and not any(map(tensors_of, node.all_input_nodes)) else Role.EAGER

    def _objection(self, node: Node) -> str | None:
        """What is against compiling the op, whatever its lowering would say."""
        if not fx.has_lowering(node):
            return "the compiler has no lowering for it"
        if fx.has_complex(node):
            return "it works on complex numbers, which only eager mode and files do"
        if fx.has_float8(node):
            return "it works on 8-bit floats, which only eager mode and files do"
        results = tensors_of(node)
        home = results[0].device
        if home.type != self._home and not self.offloads:
            return f"its result is on {home}"
        if self.offloads and (fx.is_update(node) or fx.is_random(node)):
            return "it changes a CPU tensor, or draws from the CPU's generator"
        for tensor in results + [tensor for source in node.all_input_nodes for tensor in tensors_of(source)]:
            if tensor.layout != torch.strided or tensor.is_nested:
                return "a tensor is sparse or nested"
            is_scalar = tensor.is_cpu and tensor.dim() == 0 and not fx.is_view(node)
            if tensor.device != home and not is_scalar:
                return f"it is a transfer from {tensor.device} to {home}"
        return None

    def _objection_to_gaps(self, node: Node) -> str | None:
        if self._storage_is_visible and not fx.is_view(node) and not all(map(is_dense, tensors_of(node))):
            return "its result has gaps, and another op of the graph reads storage directly"
        return None
