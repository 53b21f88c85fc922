"""Records the ops whose result's size depends on the data. The device counts, and the rest is lowered for that size."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from torch_npu._C import compiler as native
from torch_npu.compiler.fx.nodes import tensors_of

if TYPE_CHECKING:
    from torch_npu.compiler.fx.whole_program import ProgramImporter

_aten = torch.ops.aten


def _is_mask(index: object) -> bool:
    return isinstance(index, Node) and index.meta["val"].dtype in (torch.bool, torch.uint8)


def _places(importer: "ProgramImporter", node: Node, flags: Any, traced: torch.Tensor) -> Any:
    """As ``nonzero`` gives them. ``traced`` has as many elements as ``flags``."""
    call = importer.module.call
    count = call("_local_scalar_dense", [call("sum", [call("ne.Scalar", [flags, 0])])])
    size = importer.read_size(node, count, call("sym_numel", [flags]), traced.numel())
    return call("nonzero_static", [flags, size])


def _nonzero(importer: "ProgramImporter", node: Node, flags: Node) -> Any:
    """Tracing takes all the uses of one mask to have one size."""
    if flags not in importer.places:
        importer.places[flags] = _places(importer, node, importer.values[flags], flags.meta["val"])
    return importer.places[flags]


def _coordinates(importer: "ProgramImporter", node: Node, indices: list[Any]) -> list[Any]:
    expanded = []
    for index in indices:
        if not _is_mask(index):
            expanded.append(importer.operand(index))
            continue
        places = _nonzero(importer, node, index)
        expanded += [importer.module.call("select.int", [places, 1, axis]) for axis in range(index.meta["val"].dim())]
    return expanded


def _index(importer: "ProgramImporter", node: Node, x: Node, indices: list[Any]) -> Any:
    return importer.module.call("index.Tensor", [importer.values[x], _coordinates(importer, node, indices)])


def _index_put(importer: "ProgramImporter", node: Node, x: Node, indices: list[Any], *rest: Any) -> Any:
    operands = [importer.values[x], _coordinates(importer, node, indices), *importer.operand(rest)]
    return importer.module.call("index_put", operands)


def _masked_select(importer: "ProgramImporter", node: Node, x: Node, mask: Node) -> Any:
    call, values = importer.module.call, importer.values
    flags = call("logical_and", [values[mask], call("ones_like", [values[x], torch.bool])])
    spread = call("where.self", [flags, values[x], values[x]])
    traced = torch.broadcast_tensors(x.meta["val"], mask.meta["val"])[0]
    places = _places(importer, node, call("view", [flags, [-1]]), traced)
    return call("index_select", [call("view", [spread, [-1]]), 0, call("view", [places, [-1]])])


def _distinct(importer: "ProgramImporter", node: Node, x: Node, sorts: bool) -> list[Any]:
    """The values, the place of each element among them, and their counts."""
    call = importer.module.call
    values = call("view", [importer.values[x], [-1]])
    count = call("sym_numel", [values])
    order = places = call("arange", [count, torch.int64])
    if sorts:
        values = call("sort.stable", [values, True])
        order = values.result(1)
    before = call("index_select", [values, 0, call("clamp_min", [call("sub.Scalar", [places, 1]), 0])])
    is_first = call("logical_or", [call("ne.Tensor", [values, before]), call("eq.Scalar", [places, 0])])
    firsts = call("view", [_places(importer, node, is_first, x.meta["val"]), [-1]])
    groups = call("sub.Scalar", [call("cumsum", [is_first, 0]), 1])
    shape = [call("sym_size.int", [importer.values[x], axis]) for axis in range(x.meta["val"].dim())]
    return [
        call("index_select", [values, 0, firsts]),
        call("view", [call("index_copy", [groups, 0, order, groups]), shape]),
        call("index_add", [call("zeros_like", [firsts]), 0, groups, call("ones_like", [groups])]),
    ]


def _unique(importer: "ProgramImporter", node: Node, x: Node, *settings: Any) -> list[Any]:
    """A result that was not asked for has no elements."""
    if node.target is _aten.unique_consecutive.default and settings[2:] not in ((), (None,)):
        raise native.Refusal("a file can find the distinct elements of a tensor, but not its distinct slices")
    results = _distinct(importer, node, x, sorts=node.target is not _aten.unique_consecutive.default)
    nothing = importer.module.call("zeros", [[0], torch.int64])
    is_empty = [
        traced.dim() == 1 and type(traced.shape[0]) is int and traced.shape[0] == 0 for traced in tensors_of(node)
    ]
    return [nothing if empty else result for result, empty in zip(results, is_empty, strict=False)]


def _repeat_indices(importer: "ProgramImporter", node: Node, repeats: Node, output_size: Any = None) -> Any:
    """Each place counts the runs that have ended by then."""
    call, given = importer.module.call, importer.values[repeats]
    total = call("_local_scalar_dense", [call("sum", [given])])
    size = importer.operand(output_size)
    if size is None:
        size = importer.read_bounded(node, total, node.meta["val"].shape[0])
    is_valid = call("logical_and", [call("all", [call("ge.Scalar", [given, 0])]), call("sym::eq", [total, size])])
    call("_assert_async.msg", [is_valid, "the repeats are not negative and sum to output_size"])
    ends = call("clamp", [call("cumsum", [given, 0]), 0, size])
    marks = call(
        "index_add", [call("zeros", [[call("sym::add", [size, 1])], torch.int64]), 0, ends, call("ones_like", [ends])]
    )
    return call("cumsum", [call("slice.Tensor", [marks, 0, 0, size]), 0, node.meta["val"].dtype])


def _suppress_boxes(importer: "ProgramImporter", node: Node, boxes: Node, scores: Node, overlap: float) -> Any:
    call = importer.module.call
    order = call(
        "npu::suppress_boxes", [*(call("unsqueeze", [importer.values[x], 0]) for x in (boxes, scores)), overlap]
    )
    kept = _places(importer, node, call("view", [order.result(1), [-1]]), scores.meta["val"])
    return call("index_select", [call("view", [order, [-1]]), 0, call("view", [kept, [-1]])])


def recorder_of(node: Node) -> Callable[..., Any] | None:
    """It takes the importer, the node and its arguments."""
    if node.target in (_aten.index.Tensor, _aten.index_put.default):
        indices: Any = node.args[1]
        if not any(map(_is_mask, indices)):
            return None
        if node.target is _aten.index.Tensor:
            return _index
        # One mask that is filled with one value needs no count.
        count = tensors_of(node.args[2])[0].numel()  # type: ignore[arg-type]
        fills = type(count) is int and count == 1 and not any(node.args[3:])
        return None if fills and sum(index is not None for index in indices) == 1 else _index_put
    return _suppress_boxes if str(node.target) == "torchvision.nms.default" else RECORDERS.get(node.target)


RECORDERS: dict[object, Callable[..., native.Ref | list[Any]]] = {
    _aten.nonzero.default: _nonzero,
    _aten.masked_select.default: _masked_select,
    _aten._unique.default: _unique,
    _aten._unique2.default: _unique,
    _aten.unique_consecutive.default: _unique,
    _aten.repeat_interleave.Tensor: _repeat_indices,
}
