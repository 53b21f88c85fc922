"""Takes inference batch normalisations out of a graph.

torchao would fold each into the layer before it, even if something else reads that layer's output or weight.
"""

import dataclasses
from typing import Any

import torch
from torch.fx import GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from torch_npu.quantization.layers import Layer, store, stored_value

_aten = torch.ops.aten


def _scale_and_shift(parameters: list[Any], epsilon: Any) -> tuple[Any, Any]:
    """Of tensors, or of the proxies of nodes."""
    weight, bias, mean, variance = parameters
    scale = _aten.rsqrt.default(_aten.add.Tensor(variance, epsilon))
    scale = scale if weight is None else _aten.mul.Tensor(scale, weight)
    shift = _aten.neg.default(_aten.mul.Tensor(mean, scale))
    return scale, shift if bias is None else _aten.add.Tensor(shift, bias)


def _folded(module: GraphModule, layer: Layer, norm: Node) -> Layer | None:
    node = layer.node
    has_channels_second = layer.weight.dim() == node.meta["val"].dim() and layer.axis == 0
    if len(node.users) > 1 or not has_channels_second or node.kwargs:
        return None
    sources = [*norm.args[1:5], node.args[2] if len(node.args) > 2 else None]
    values = [stored_value(module, source) for source in sources]
    if any(value is None and source is not None for value, source in zip(values, sources, strict=True)):
        return None
    *parameters, own_bias = values
    scale, shift = _scale_and_shift(parameters, norm.args[6])
    scaled = (layer.weight.movedim(0, -1) * scale).movedim(-1, 0).contiguous()
    with module.graph.inserting_before(node):
        new_bias = store(module, layer, "bias", shift if own_bias is None else own_bias * scale + shift)
        node.args = (node.args[0], store(module, layer, "folded", scaled), new_bias, *node.args[3:])
    return dataclasses.replace(layer, weight=scaled)


def _spelled_out(norm: Node) -> Node:
    tracer = GraphAppendingTracer(norm.graph)
    x, *parameters = (Proxy(each, tracer) if isinstance(each, Node) else None for each in norm.args[:5])
    shape = [-1, *[1] * (norm.all_input_nodes[0].meta["val"].dim() - 2)]
    with norm.graph.inserting_before(norm):
        scale, shift = (_aten.view.default(each, shape) for each in _scale_and_shift(parameters, norm.args[6]))
        result: Node = _aten.add.Tensor(_aten.mul.Tensor(x, scale), shift).node
    return result


def remove(module: GraphModule, layers: list[Layer]) -> list[Layer]:
    """Returns the layers with their new weights."""
    by_node = {layer.node: layer for layer in layers}
    for norm in module.graph.find_nodes(op="call_function", target=_aten._native_batch_norm_legit_no_training.default):
        source = norm.all_input_nodes[0]
        folded = _folded(module, by_node[source], norm) if source in by_node else None
        if folded:
            by_node[source] = folded
        result = source if folded else _spelled_out(norm)
        for output in [user for user in norm.users if user.args[1] == 0]:
            output.replace_all_uses_with(result)
            module.graph.erase_node(output)
        if not norm.users:
            module.graph.erase_node(norm)
    module.graph.eliminate_dead_code()
    module.recompile()
    return list(by_node.values())
