"""Chooses what else reads bytes, so that no floats are stored between the layers of a convolutional network."""

import operator
from collections.abc import Callable, Iterable, Iterator

import torch
from torch.fx import Node

from torch_npu.quantization.graph.editing import holds_floats
from torch_npu.quantization.graph.layers import PRODUCTS, Kind, Layer

_aten = torch.ops.aten
# Each result is one of the input's elements, so the input's scale serves for it.
SELECTIONS = (_aten.max_pool2d.default, _aten.upsample_nearest2d.default)
_POOLS = (
    _aten.max_pool2d_with_indices.default,
    _aten.avg_pool2d.default,
    _aten._adaptive_avg_pool2d.default,
)
_JOINTS = (_aten.add.Tensor, _aten.mul.Tensor, _aten.cat.default)
# These keep values within about the range that a convolution gave them. A power or a mask's large number would not.
_GENTLE = (
    _aten.relu, _aten.hardtanh, _aten.leaky_relu, _aten._prelu_kernel, _aten.elu, _aten.gelu,
    _aten.silu, _aten.mish, _aten.hardswish, _aten.hardsigmoid, _aten.sigmoid, _aten.tanh, _aten.clamp, _aten.clone,
    _aten._native_batch_norm_legit_no_training,
)  # fmt: skip


def _reach(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The nodes that a walk gets to without passing a product."""
    reached, waiting = set(), list(starts)
    while waiting:
        for node in neighbours(waiting.pop()):
            if node not in reached and node.op != "call_module" and node.target not in PRODUCTS:
                reached.add(node)
                waiting.append(node)
    return reached


def _pools(node: Node) -> bool:
    if node.target is _aten.mean.dim and node.all_input_nodes[0].meta["val"].dim() == 4:
        axes = node.args[1] if len(node.args) > 1 else None
        return isinstance(axes, list | tuple) and {axis % 4 for axis in axes if isinstance(axis, int)} == {2, 3}
    return node.target in _POOLS or node.target in SELECTIONS


def _keeps_the_range(node: Node, tame: set[Node]) -> bool:
    operands = node.all_input_nodes
    if node.target in _JOINTS:
        is_square = node.target is _aten.mul.Tensor and len(operands) == 1
        return tame.issuperset(operands) and not is_square
    if node.target is _aten.constant_pad_nd.default:
        passes = not any(value for value in (*node.args[2:], *node.kwargs.values()) if not isinstance(value, str))
    else:
        passes = getattr(node.target, "overloadpacket", None) in _GENTLE or node.target is operator.getitem
    return (passes or _pools(node)) and operands[0] in tame


def byte_readers(layers: list[Layer]) -> Iterator[tuple[Node, Node]]:
    """Nodes other than the layers, each with an input that it is to read as bytes.

    A transformer's residual stream needs more than 8 bits, so only what convolutions give or take is rounded.
    """
    convolutions = {layer.node: layer for layer in layers if layer.kind is Kind.CONVOLUTION}
    between = _reach(convolutions, lambda node: node.users)
    between &= _reach((layer.node for layer in layers), lambda node: node.all_input_nodes)
    rounded = {layer.input for layer in convolutions.values()}
    nodes = list(layers[0].node.graph.nodes)
    tame = {*convolutions, *rounded}  # The values for which 8 bits are known to be enough.
    for node in nodes:
        if node.all_input_nodes and _keeps_the_range(node, tame):
            tame.add(node)
        if node in between and _pools(node) and holds_floats(source := node.all_input_nodes[0]) and source in tame:
            rounded.add(source)
            yield node, source
    for node in nodes:
        operands = node.all_input_nodes
        if node.target is not _aten.add.Tensor and not (node in between and node.target in _JOINTS):
            continue
        yield from ((node, operand) for operand in operands if operand in rounded)
        # Of two branches that meet, the first has to wait in memory for the second.
        meets = node.target is _aten.add.Tensor and len(operands) == 2 and all(x in convolutions for x in operands)
        if meets and node in between and rounded.isdisjoint(operands):
            yield node, min(operands)
