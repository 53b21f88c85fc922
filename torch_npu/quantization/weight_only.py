"""Stores the weights of linear layers as codes. Activations stay floats."""

import torch
from torch.fx import GraphModule, Node

from torch_npu.compat.private_quantization import quantized_ops
from torch_npu.quantization.layers import Layer

_aten = torch.ops.aten
_LEAST_GROUP = 8
# Where a group's largest weight may land. Past -8 it is clipped, which can leave the others a finer grid.
_PEAK_CODES = (-7.0, -7.5, -8.0, -8.5, -9.0)


def _codes(weights: torch.Tensor, scales: torch.Tensor, least: int, most: int) -> torch.Tensor:
    return (weights / scales).nan_to_num_(0).round_().clamp_(least, most)


def _int8(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(1, keepdim=True) / 127
    return _codes(rows, scales, -127, 127), scales[:, 0]


def _int4(rows: torch.Tensor, group_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A scale takes the sign that sends its group's largest weight to the side with eight codes."""
    groups = rows.reshape(-1, group_size)
    peaks = groups.gather(1, groups.abs().argmax(1, keepdim=True))
    candidates = peaks / peaks.new_tensor(_PEAK_CODES)
    errors = [(_codes(groups, each, -8, 7).mul_(each).sub_(groups)).square_().sum(1) for each in candidates.split(1, 1)]
    scales = candidates.gather(1, torch.stack(errors, 1).argmin(1, keepdim=True))
    return _codes(groups, scales, -8, 7).view(rows.shape), scales.view(len(rows), -1)


def _dequantized(module: GraphModule, layer: Layer, group_size: int | None) -> Node:
    rows = layer.weight.movedim(layer.axis, 0).float().contiguous()
    codes, scales = _int4(rows, group_size) if group_size else _int8(rows)
    stored = []
    for kind, value in (("codes", codes.to(torch.int8)), ("scales", scales)):
        name = f"{layer.name.replace('.', '_')}_{layer.node.name}_{kind}"
        module.register_buffer(name, value)
        stored.append(module.graph.get_attr(name))
    call = module.graph.call_function
    if group_size:
        arguments = (*stored, None, -8, 7, torch.int8, group_size, torch.float32)
        weight = call(quantized_ops.dequantize_per_channel_group.default, arguments)
    else:
        weight = call(quantized_ops.dequantize_per_channel.default, (*stored, None, 0, -127, 127, torch.int8))
    return call(_aten.t.default, (weight,)) if layer.axis else weight


def _compute_in_float32(node: Node, dtype: torch.dtype) -> None:
    """So that the weights are not rounded a second time. The device sums 16-bit floats in float32 anyway."""
    graph = node.graph
    for argument in node.all_input_nodes:
        with graph.inserting_before(node):
            node.replace_input_with(argument, graph.call_function(_aten.to.dtype, (argument, torch.float32)))
    with graph.inserting_after(node):
        narrowed = graph.call_function(_aten.to.dtype, (node, dtype))
    node.replace_all_uses_with(narrowed, lambda user: user is not narrowed)


def quantize(module: GraphModule, layers: list[Layer], group_size: int | None) -> list[str]:
    """Returns the scheme of each layer. One whose rows cannot be cut into groups gets 8 bits."""
    schemes = []
    known: dict[object, Node] = {}
    for layer in layers:
        depth = layer.weight.shape[1 - layer.axis]
        sizes = range(min(group_size or 0, depth), _LEAST_GROUP - 1, -1)
        fitting = next((size for size in sizes if depth % size == 0 and size % 2 == 0), None)
        key = layer.name, layer.axis, layer.weight.stride()
        if key not in known:
            with module.graph.inserting_before(layer.node):
                known[key] = _dequantized(module, layer, fitting)
        layer.node.update_arg(layer.weight_place, known[key])
        if layer.weight.dtype != torch.float32:
            _compute_in_float32(layer.node, layer.weight.dtype)
        schemes.append("int4-weights" if fitting else "int8-weights")
    module.graph.eliminate_dead_code()
    module.recompile()
    return schemes
