"""Stores the weights of linear layers as codes. Activations stay floats."""

import torch
from torch.fx import GraphModule, Node

from torch_npu.compat.private_quantization import quantized_ops
from torch_npu.quantization.layers import Layer, store

_aten = torch.ops.aten
_LEAST_GROUP = 8
# One scale for a whole row would let a single outlier coarsen all of it.
_INT8_GROUP = 128
# Where a group's largest weight may land. Past -8 it is clipped, which can leave the others a finer grid.
_PEAK_CODES = (-7.0, -7.5, -8.0, -8.5, -9.0)


def _codes(weights: torch.Tensor, scales: torch.Tensor, least: int, most: int) -> torch.Tensor:
    return (weights / scales).nan_to_num_(0).round_().clamp_(least, most)


def _int8_scales(groups: torch.Tensor) -> torch.Tensor:
    return groups.abs().amax(1, keepdim=True) / 127


def _int4_scales(groups: torch.Tensor) -> torch.Tensor:
    """A scale takes the sign that sends its group's largest weight to the side with eight codes."""
    peaks = groups.gather(1, groups.abs().argmax(1, keepdim=True))
    candidates = peaks / peaks.new_tensor(_PEAK_CODES)
    errors = [(_codes(groups, each, -8, 7).mul_(each).sub_(groups)).square_().sum(1) for each in candidates.split(1, 1)]
    return candidates.gather(1, torch.stack(errors, 1).argmin(1, keepdim=True))


def _fitting_group(depth: int, most: int) -> int | None:
    return next((size for size in range(most, _LEAST_GROUP - 1, -2) if depth % size == 0), None)


def _dequantized(module: GraphModule, layer: Layer, int4_group: int | None) -> Node:
    rows = layer.weight.movedim(layer.axis, 0).float()
    size = int4_group or _fitting_group(rows.shape[1], _INT8_GROUP) or rows.shape[1]
    groups = rows.reshape(-1, size)
    scales, bounds = (_int4_scales(groups), (-8, 7)) if int4_group else (_int8_scales(groups), (-127, 127))
    parts = {"codes": _codes(groups, scales, *bounds).to(torch.int8), "scales": scales}
    stored = [store(module, layer, kind, value.reshape(len(rows), -1).contiguous()) for kind, value in parts.items()]
    arguments = (*stored, None, *bounds, torch.int8, max(size, 2), torch.float32)  # PyTorch refuses a size of 1.
    weight = module.graph.call_function(quantized_ops.dequantize_per_channel_group.default, arguments)
    return module.graph.call_function(_aten.t.default, (weight,)) if layer.axis else weight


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
        fitting = _fitting_group(layer.weight.shape[1 - layer.axis], group_size or 0)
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
