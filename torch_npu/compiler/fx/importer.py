"""Records FX nodes as the calls of a Module."""

import functools
import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from torch_npu._C import compiler as native
from torch_npu.compat.private_compile import AtenOp, schema_of
from torch_npu.compat.private_torch import pytree
from torch_npu.compiler.fx import arithmetic, complex_parts, float8, nodes


class SourceEntry(NamedTuple):
    """A row of an executable's source map."""

    name: str
    op: str
    module_path: str
    file: str
    line: int


def _op_name(node: Node) -> str:
    if node.op != "call_function":
        return ""
    return (
        "copy" if nodes.is_update(node) else nodes.table_name(node.target) or nodes.table_name(node.target, True) or ""
    )


def source_entry(node: Node, name: str | None = None) -> SourceEntry:
    return SourceEntry(name or node.name, _op_name(node), nodes.module_path_of(node), *nodes.source_of(node))


@functools.cache
def _defaults(op: AtenOp) -> list[tuple[str, object]]:
    return [(argument.name, argument.default_value) for argument in schema_of(op).arguments]


@functools.cache
def _tensor_returns(op: AtenOp) -> list[bool]:
    return [str(returned.type) == "Tensor" for returned in schema_of(op).returns]


def _element(results: native.Ref, op: object, index: int) -> native.Ref | int:
    """The Module's results are the tensors alone. The integers that attention also returns are of no use here."""
    is_tensor = _tensor_returns(op) if isinstance(op, AtenOp) else []
    if len(is_tensor) <= 1:
        return results.result(index)
    return results.result(sum(is_tensor[:index])) if is_tensor[index] else 0


class Importer:
    """``values`` has each node's operand: a ``Ref``, an ``Extent`` or a plain number.

    The caller gives the inputs theirs, after ``name``. Each node that is named or added is one source, in that order.
    """

    def __init__(self, default_dtype: torch.dtype) -> None:
        self.module = native.Module(default_dtype)
        self.values: dict[Node, Any] = {}

    def name(self, node: Node, name: str | None = None) -> None:
        self.module.set_source(source_entry(node, name))

    def add(self, node: Node) -> None:
        """Raises ``native.Refusal`` for an argument that no lowering could take."""
        self.name(node)
        self.values[node] = self.record(node)

    def record(self, node: Node) -> Any:
        if node.target is operator.getitem:
            whole, index = node.all_input_nodes[0], node.args[1]
            assert isinstance(index, int)
            count = len(whole.meta["val"])
            return _element(self.values[whole], whole.target, index % count)
        if node.target in arithmetic.SUMS:
            total: Any = 0
            for term in pytree.tree_leaves(self.operand(node.args)):
                total = self.module.call("sym::add", [total, term])
            return total
        if nodes.has_float8(node) and not float8.only_moves(node):
            return float8.record_cast(self.module, node, self.operand(node.args[:1])[0])
        has_complex = nodes.has_complex(node)
        if arithmetic.is_arithmetic(node):
            operands = self.operand(node.args)
            if has_complex:  # It asks for a size.
                operands[0] = complex_parts.real_part(self.module, operands[0])
            return self.module.call(arithmetic.NAMES[node.target], operands)
        name = "copy" if nodes.is_update(node) else nodes.table_name(node.target, has_complex)
        if name is None:
            raise native.Refusal("the compiler has no lowering for it")
        rest = (node.kwargs.get(key, default) for key, default in _defaults(node.target)[len(node.args) :])
        arguments = [*node.args, *rest]
        if not has_complex:
            return self.module.call(name, self.operand(arguments))
        read = complex_parts.operand_reader(self.module, self.values)
        parts = self.module.call(name, self.operand(pytree.tree_map(read, arguments)))
        return parts if nodes.tensors_of(node)[0].is_complex() else complex_parts.real_part(self.module, parts)

    def operand(self, argument: object) -> Any:
        if isinstance(argument, Node):
            return self.values[argument]
        if isinstance(argument, list | tuple):
            return [self.operand(element) for element in argument]
        return None if isinstance(argument, torch.device | torch.layout | torch.memory_format) else argument
