"""Records PyTorch's loops and branches between the edges that ``compiler/model/control_flow.h`` describes."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Graph, GraphModule, Node

from torch_npu.compat.private_torch import pytree

if TYPE_CHECKING:
    from torch_npu.compiler.fx.whole_program import ProgramImporter

_ops = torch.ops.higher_order
_NUMBER_TYPES = {
    bool: torch.bool, torch.SymBool: torch.bool, int: torch.int64, torch.SymInt: torch.int64,
    float: torch.float64, torch.SymFloat: torch.float64,
}  # fmt: skip


def _graph_of(holder: Node) -> Graph:
    owner = holder.graph.owning_module
    inner = None if owner is None else owner.get_submodule(str(holder.target))
    assert isinstance(inner, GraphModule)
    return inner.graph


def inner_graphs(node: Node) -> Iterator[Graph]:
    return (
        _graph_of(holder) for holder in node.all_input_nodes if node.target in RECORDERS and holder.op == "get_attr"
    )


def _as_tensors(importer: "ProgramImporter", given: Sequence[Any]) -> list[Any]:
    """What passes an edge must be a tensor."""
    tensors = []
    for each in given:
        dtype = _NUMBER_TYPES.get(type(each.meta["val"] if isinstance(each, Node) else each))
        value = importer.operand(each)
        tensors.append(value if dtype is None else importer.module.call("scalar_tensor", [value, dtype]))
    return tensors


def _run(
    importer: "ProgramImporter", node: Node, holder: Any, tensors: Sequence[Any], others: Sequence[Any]
) -> list[Any]:
    """Records one of the node's graphs, whose first inputs have passed an edge, and gives its results as tensors."""
    graph = _graph_of(holder)
    inputs = graph.find_nodes(op="placeholder")
    for placeholder, tensor in zip(inputs, tensors, strict=False):
        importer.values[placeholder] = importer.from_tensor(placeholder, tensor)
    for placeholder, other in zip(inputs[len(tensors) :], others, strict=True):
        importer.values[placeholder] = importer.operand(other)
        if other in importer.on_device:
            importer.on_device.add(placeholder)
    importer.add_graph(graph)
    importer.name(node)
    return _as_tensors(importer, pytree.tree_leaves(graph.output_node().args[0]))


def _results(edge: Any, count: int) -> list[Any]:
    return [edge.result(1 + index) for index in range(count)]


def _cond(
    importer: "ProgramImporter", node: Node, condition: Any, first: Node, second: Node, operands: Any
) -> list[Any]:
    call = importer.module.call
    test = call("npu::if", [importer.operand(condition)])
    other = call("npu::else", [test, _run(importer, node, first, [], operands)])
    results = _run(importer, node, second, [], operands)
    return _results(call("npu::end", [other, results]), len(results))


def _while_loop(
    importer: "ProgramImporter", node: Node, test: Node, body: Node, carried: Any, others: Any
) -> list[Any]:
    call = importer.module.call
    first = _as_tensors(importer, carried)
    loop = call("npu::loop", [*_run(importer, node, test, first, others), first])
    following = _run(importer, node, body, _results(loop, len(first)), others)
    (again,) = _run(importer, node, test, following, others)
    return _results(call("npu::repeat", [loop, again, following, [], 0, False]), len(first))


def _scan(importer: "ProgramImporter", node: Node, step: Node, states: Any, sequences: Any, others: Any) -> list[Any]:
    call = importer.module.call
    length = call("sym_size.int", [importer.operand(sequences[0]), 0])
    first = [call("scalar_tensor", [0, torch.int64]), *_as_tensors(importer, states)]
    loop = call("npu::loop", [call("sym::gt", [length, 0]), first])
    done, *now = _results(loop, len(first))
    elements = [call("index.Tensor", [importer.operand(sequence), [done]]) for sequence in sequences]
    results = _run(importer, node, step, [*now, *elements], others)
    following = [call("add.Scalar", [done, 1]), *results[: len(now)]]
    end = call(
        "npu::repeat", [loop, call("lt.Scalar", [following[0], length]), following, results[len(now) :], length, True]
    )
    return _results(end, 1 + len(results))[1:]


def _map(importer: "ProgramImporter", node: Node, step: Node, sequences: Any, others: Any) -> list[Any]:
    return _scan(importer, node, step, [], sequences, others)


# Each takes the importer, the node and its arguments, and gives the results as tensors.
RECORDERS: dict[object, Callable[..., list[Any]]] = {
    _ops.cond: _cond,
    _ops.while_loop: _while_loop,
    _ops.scan: _scan,
    _ops.map_impl: _map,
}
