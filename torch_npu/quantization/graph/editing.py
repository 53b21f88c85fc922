"""Reads what a graph computes from its stored tensors alone, and adds nodes to it."""

import enum
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from torch_npu.compat.private_compile import AtenOp
from torch_npu.compiler import fx

_aten = torch.ops.aten
_PLACE = ("stack_trace", "nn_module_stack")


class Role(enum.Enum):
    """How a node would join its neighbours in one instruction."""

    VIEW = enum.auto()
    POINTWISE = enum.auto()
    ROWWISE = enum.auto()
    OTHER = enum.auto()


def owner_of(module: torch.nn.Module, name: str) -> tuple[torch.nn.Module, str]:
    path, _, attribute = name.rpartition(".")
    return module.get_submodule(path), attribute


def is_written(node: Node) -> bool:
    """A functional program changes its state only by copies at its end."""
    return any(user.target is _aten.copy_.default and user.args[0] is node for user in node.users)


def holds_floats(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def operand(node: Node, place: int) -> Node:
    found = node.args[place]
    assert isinstance(found, Node)
    return found


def free_name(module: GraphModule, wanted: str) -> str:
    stem = re.sub(r"\W|^(?=\d)", "_", wanted, flags=re.ASCII)
    name, number = stem, 1
    while hasattr(module, name):
        name, number = f"{stem}_{number}", number + 1
    return name


def placed_like(node: Node, model: Node, value: Any) -> Node:
    node.meta.update({key: model.meta[key] for key in _PLACE if key in model.meta}, val=value)
    return node


def insert(before: Node, function: Callable[..., Any], *args: Any, role: Role | None = None, like: Any = None) -> Node:
    """A call of an op, or of any function that export can trace. Its result is ``like`` that, or else is inferred."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(function, args)
    if role is not None:
        node.meta["role"] = role
    return placed_like(node, before, function(*map_arg(args, lambda x: x.meta["val"])) if like is None else like)


def replace(node: Node, by: Node) -> None:
    node.replace_all_uses_with(by)
    node.graph.erase_node(node)


class Constants:
    """The nodes whose values never change. Those that round are left out, as their author has quantised them."""

    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self.sources: dict[Node, frozenset[str]] = {}  # The names of the stored tensors that each comes from.
        for node in module.graph.nodes:
            if node.op == "get_attr" and not is_written(node) and isinstance(self._stored(node.target), torch.Tensor):
                self.sources[node] = frozenset([node.target])
            elif self._is_pure(node) and all(each in self.sources for each in node.all_input_nodes):
                self.sources[node] = frozenset().union(*(self.sources[each] for each in node.all_input_nodes))

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node in self.sources

    def _stored(self, name: object) -> Any:
        return getattr(*owner_of(self._module, str(name)))

    @staticmethod
    def _is_pure(node: Node) -> bool:
        if node.op != "call_function" or not fx.tensors_of(node) or "quantize" in str(node.target):
            return False
        is_op = isinstance(node.target, AtenOp) and not fx.is_random(node) and node.target is not _aten.copy_.default
        return is_op or node.target is operator.getitem

    def value(self, node: Node) -> Any:
        needed, waiting = {node}, [node]
        while waiting:
            fresh = set(waiting.pop().all_input_nodes) - needed
            needed |= fresh
            waiting += fresh
        values: dict[Node, Any] = {}
        for each in sorted(needed):
            if each.op == "get_attr":
                values[each] = self._stored(each.target).detach()
            else:
                assert callable(each.target)
                args, kwargs = map_arg((each.args, each.kwargs), values.__getitem__)
                values[each] = each.target(*args, **kwargs)
        return values[node]

    def weight_name(self, node: Node) -> str | None:
        """Of the largest stored tensor that the node comes from, if that holds floats."""
        name = max(sorted(self.sources.get(node, ())), key=lambda name: self._stored(name).numel(), default=None)
        return name if name is not None and self._stored(name).is_floating_point() else None

    def fold(self, node: Node) -> None:
        """Stores the node's value in its place."""
        name = free_name(self._module, node.name)
        self._module.register_buffer(name, self.value(node).contiguous())
        with node.graph.inserting_before(node):
            stored = placed_like(node.graph.get_attr(name), node, node.meta["val"])
        self.sources[stored] = frozenset([name])
        replace(node, stored)
