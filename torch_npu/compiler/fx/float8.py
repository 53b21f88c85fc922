"""8-bit floats in a Module, which holds their bits as uint8."""

from typing import Any

import torch
from torch.fx import Node

from torch_npu._C import compiler as native
from torch_npu.compiler.fx import nodes

_aten = torch.ops.aten
_MOVES = (
    _aten.clone.default, _aten.cat.default, _aten.stack.default, _aten.index.Tensor, _aten.index_select.default,
    _aten.gather.default, _aten.embedding.default, _aten.flip.default, _aten.repeat.default, _aten.sym_size.int,
    _aten.sym_numel.default,
)  # fmt: skip


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def only_moves(node: Node) -> bool:
    """Then it is recorded as any other op."""
    dtypes = {
        x.dtype for each in (node, *node.all_input_nodes) for x in nodes.tensors_of(each) if x.is_floating_point()
    }
    return (node.target in _MOVES or nodes.is_view(node)) and len(dtypes) == 1


def record_cast(module: native.Module, node: Node, value: Any) -> Any:
    if node.target not in (_aten._to_copy.default, _aten.view.dtype):
        raise native.Refusal("8-bit floats can only be moved, cast and multiplied with scales")
    source, result = (nodes.tensors_of(each)[0].dtype for each in (node.all_input_nodes[0], node))
    if node.target is _aten.view.dtype:
        return module.call("view.dtype", [value, torch.uint8 if nodes.is_float8(result) else result])
    if source == result:
        return value
    if nodes.is_float8(source):
        value = module.call("npu::decode_float8", [value, _name(source)])
    if nodes.is_float8(result):
        return module.call("npu::encode_float8", [value, _name(result)])
    return module.call("_to_copy", [value, result])
