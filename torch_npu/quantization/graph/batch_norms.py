"""Folds into a layer the inference batch normalisation, or the constant scale and shift, that alone reads it."""

import operator

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from torch_npu.quantization.graph import editing
from torch_npu.quantization.graph.editing import Constants
from torch_npu.quantization.graph.layers import Kind, Layer

_aten = torch.ops.aten


def _of_norm(norm: Node, constants: Constants) -> tuple[Tensor, Tensor] | None:
    sources = norm.args[1:5]
    reads_statistics = any(user.target is not operator.getitem or user.args[1] != 0 for user in norm.users)
    if reads_statistics or not all(source is None or source in constants for source in sources):
        return None
    weight, bias, mean, variance = (constants.value(x).float() if isinstance(x, Node) else None for x in sources)
    assert mean is not None
    assert variance is not None
    scale = (variance + norm.args[6]).rsqrt() * (1 if weight is None else weight)
    return scale, (0 if bias is None else bias) - mean * scale


def _of_arithmetic(node: Node, layer: Layer, constants: Constants) -> tuple[Tensor, Tensor] | None:
    """As a frozen batch normalisation is often written."""
    other, traced = node.args[1], layer.node.meta["val"]
    if layer.kind is not Kind.CONVOLUTION or node.kwargs or not isinstance(other, Node) or other not in constants:
        return None
    by_channel = (len(layer.rows), *[1] * (traced.dim() - 2))
    if other.meta["val"].shape not in (by_channel, (1, *by_channel)) or node.meta["val"].dtype != traced.dtype:
        return None
    value = constants.value(other).flatten().float()
    return (value, torch.zeros_like(value)) if node.target is _aten.mul.Tensor else (torch.ones_like(value), value)


def _fold_next(layer: Layer, constants: Constants) -> bool:
    if len(layer.node.users) != 1:
        return False
    (reader,) = layer.node.users
    is_norm = reader.target is _aten._native_batch_norm_legit_no_training.default
    if not (is_norm or reader.target in (_aten.mul.Tensor, _aten.add.Tensor)) or reader.args[0] is not layer.node:
        return False
    found = _of_norm(reader, constants) if is_norm else _of_arithmetic(reader, layer, constants)
    if found is None:
        return False
    scale, shift = found
    layer.unit.rows = layer.rows.float() * scale[:, None]
    layer.bias = shift if layer.bias is None else layer.bias * scale + shift
    for output in list(reader.users) if is_norm else ():
        editing.replace(output, layer.node)
    editing.replace(reader, layer.node)
    return True


def fold(module: GraphModule, layers: list[Layer]) -> None:
    constants = Constants(module)
    for layer in layers:
        is_matrix = layer.kind is Kind.LINEAR and layer.node.meta["val"].dim() == 2
        if (is_matrix or layer.kind is Kind.CONVOLUTION) and len(layer.unit.layers) == 1:
            while _fold_next(layer, constants):
                pass
    module.graph.eliminate_dead_code()
