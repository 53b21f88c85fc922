"""The importer of a program with no Python to go back to. It also takes loops, branches, and what the data sizes."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_npu._C import compiler as native
from torch_npu.compat.private_compile import expression_of, range_of
from torch_npu.compiler.fx import control_flow, counted, data_numbers, draws, nodes
from torch_npu.compiler.fx.arithmetic import SIZE_CHECK, is_arithmetic
from torch_npu.compiler.fx.importer import Importer

_aten = torch.ops.aten
# They hold by construction.
_IDLE_OPS = (_aten._assert_tensor_metadata.default, _aten.sym_constrain_range_for_size.default)
_READS = (_aten.item.default, _aten._local_scalar_dense.default)
WHOLE_PROGRAM_OPS = frozenset({*control_flow.RECORDERS, *_READS, *draws.OPS, *counted.RECORDERS})
_UNBOUNDED = 1 << 48


def calls_in(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "call_function" and node.target not in _IDLE_OPS]


def all_calls_in(graph: Graph) -> Iterator[Node]:
    """With those inside its loops and branches."""
    for node in calls_in(graph):
        yield node
        for inner in control_flow.inner_graphs(node):
            for each in inner.nodes:
                if nodes.source_of(each).filename.startswith("<eval_with_key>"):  # Tracing has lost its line.
                    each.meta["stack_trace"] = node.meta.get("stack_trace")
            yield from all_calls_in(inner)


def needs_a_whole_program(node: Node) -> bool:
    return node.target in WHOLE_PROGRAM_OPS or counted.recorder_of(node) is not None


def _asserted_bound(number: Node) -> Node | None:
    """What ``torch._check(number <= size)`` compares it with."""
    for user in number.users:
        if any(check.target is SIZE_CHECK for check in user.users) and len(user.all_input_nodes) == 2:
            if user.target in (operator.le, operator.lt) and user.args[0] is number:
                return user.all_input_nodes[1]
            if user.target in (operator.ge, operator.gt) and user.args[1] is number:
                return user.all_input_nodes[0]
    return None


class ProgramImporter(Importer):
    def __init__(self, default_dtype: torch.dtype) -> None:
        super().__init__(default_dtype)
        self.on_device: set[Node] = set()  # The numbers that only the device knows.
        self.places: dict[Node, native.Ref] = {}  # By mask, where it is true.
        self._depth = 0

    def add_graph(self, graph: Graph) -> None:
        """Its inputs have their values. Raises ``native.Refusal``, naming the line."""
        self._depth += 1
        for node in calls_in(graph):
            try:
                self.add(node)
            except native.Refusal as refusal:
                if node.target in control_flow.RECORDERS:
                    raise
                raise native.Refusal(f"{node.target} at {nodes.source_of(node)}: {refusal}") from None
        self._depth -= 1

    def record(self, node: Node) -> Any:
        if node.target is operator.getitem and isinstance(results := self.values[node.all_input_nodes[0]], list):
            return self.from_tensor(node, results[node.args[1]])  # type: ignore[index]
        if node.target in _READS:
            return self.from_tensor(node, self.operand(node.args[0]))
        if recorder := control_flow.RECORDERS.get(node.target) or counted.recorder_of(node):
            return recorder(self, node, *node.args, **node.kwargs)
        if node.target in draws.OPS:
            return draws.record(self, node)
        if data_numbers.is_placed_by_data(node, self.on_device):
            return data_numbers.record_by_index(self, node)
        if is_arithmetic(node) and not self.on_device.isdisjoint(node.all_input_nodes):
            self.on_device.add(node)
        return super().record(node)

    def from_tensor(self, node: Node, tensor: Any) -> Any:
        """The value of a node that is this tensor, or is a number that it holds."""
        traced = node.meta["val"]
        if not nodes.is_number(traced):
            return tensor
        number = self.module.call("_local_scalar_dense", [tensor])
        if isinstance(traced, int | torch.SymInt) and data_numbers.decides_a_size(node):
            return self.read_bounded(node, number, traced)
        self.on_device.add(node)
        return number

    def size(self, traced: int | torch.SymInt) -> Any:
        """The operand of a size that is fixed, or that an earlier node has."""
        if type(traced) is int or expression_of(traced).is_Integer:  # type: ignore[arg-type]
            return int(traced)
        for node, value in self.values.items():
            known = node.meta.get("val")
            for axis, size in enumerate(known.shape if isinstance(known, torch.Tensor) else ()):
                if isinstance(size, torch.SymInt) and expression_of(size) == expression_of(traced):
                    return self.module.call("sym_size.int", [value, axis])
        raise native.Refusal("its length is neither fixed nor the size of another tensor")

    def read_bounded(self, node: Node, number: native.Ref, traced: int | torch.SymInt) -> native.Ref:
        """A size whose bound is what the program asserts of it."""
        least, most = range_of(traced)
        bound = _asserted_bound(node)
        if bound in self.values and bound not in self.on_device:
            return self.read_size(node, number, self.values[bound], most, least)
        if most is None:
            raise native.Refusal("it gives a size that has no upper bound. State one, as in torch._check(n <= 100)")
        return self.read_size(node, number, most, most, least)

    def read_size(self, node: Node, count: native.Ref, bound: Any, most: Any, least: int | None = 0) -> native.Ref:
        """``bound`` is an operand, and ``most`` is its traced value, if it has one."""
        if self._depth > 1:
            raise native.Refusal("it gives a size that depends on the data, which it may not inside a loop or a branch")
        limit = _UNBOUNDED if most is None else range_of(most)[1]
        name = f"the size of {node.name}"
        return self.module.read_size(
            count, bound, name, max(least or 0, 0), _UNBOUNDED if limit is None else min(limit, _UNBOUNDED)
        )
