"""Numbers that come from the data, as ``item()`` gives them. One stays on the device, unless a size depends on it."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node, map_arg

from torch_npu.compat.private_compile import AtenOp, data_symbols, schema_of
from torch_npu.compiler.fx.arithmetic import is_arithmetic
from torch_npu.compiler.fx.nodes import tensors_of

if TYPE_CHECKING:
    from torch_npu.compiler.fx.whole_program import ProgramImporter

_aten = torch.ops.aten
# Where the axis is among the arguments. The index, or the start and the end, follow it.
_AXIS_PLACES: dict[object, int] = {
    _aten.select.int: 1,
    _aten.select_scatter.default: 2,
    _aten.slice.Tensor: 1,
    _aten.slice_scatter.default: 2,
}


def _symbols_in_shapes(nodes: Collection[Node]) -> set[Any]:
    return {symbol for node in nodes for x in tensors_of(node) for size in x.shape for symbol in data_symbols(size)}


def decides_a_size(number: Node) -> bool:
    for user in number.users:
        if is_arithmetic(user):
            if decides_a_size(user):
                return True
        elif isinstance(user.target, AtenOp):
            if _symbols_in_shapes([user]) - _symbols_in_shapes(user.all_input_nodes):
                return True
            for declared, argument in zip(schema_of(user.target).arguments, user.args, strict=False):
                found: list[Node] = []
                map_arg(argument, found.append)
                if number in found and "int" in str(declared.type) and user.target not in _AXIS_PLACES:
                    return True
    return False


def is_placed_by_data(node: Node, on_device: Collection[Node]) -> bool:
    """Whether it reads or writes a part of a tensor, at a place that only the device knows."""
    return node.target in _AXIS_PLACES and any(source in on_device for source in node.all_input_nodes)


def record_by_index(importer: "ProgramImporter", node: Node) -> Any:
    call, place = importer.module.call, _AXIS_PLACES[node.target]
    tensors, (axis, start, *rest) = importer.operand(node.args[:place]), importer.operand(node.args[place:])
    axis %= tensors_of(node.all_input_nodes[0])[0].dim()
    index = start
    if node.target in (_aten.slice.Tensor, _aten.slice_scatter.default):
        length = call("sym_size.int", [tensors[1], axis]) if place == 2 else importer.size(node.meta["val"].shape[axis])
        steps = call("mul.Scalar", [call("arange", [length, torch.int64]), rest[1] if rest[1:] else 1])
        index = call("add.Tensor", [steps, 0 if start is None else start])
    return call("index.Tensor" if place == 1 else "index_put", [tensors[0], [*[None] * axis, index], *tensors[1:]])
