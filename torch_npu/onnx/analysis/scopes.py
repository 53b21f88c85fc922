"""The main graph and each subgraph, placed by itself, as the provider is asked about them."""

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnx import GraphProto, TensorProto

from torch_npu._C import onnx as native
from torch_npu._C import timing
from torch_npu._sizes.bounds import Ranges
from torch_npu.onnx.analysis.contents import constants_of, path_of
from torch_npu.onnx.placement import Placement
from torch_npu.onnx.reading import graphs, native_graph
from torch_npu.onnx.source_model import SourceModel


@dataclass
class Scope:
    path: str  # Empty for the main graph.
    graph: GraphProto
    placement: Placement
    constants: Mapping[str, TensorProto]  # With those of the graphs around it.
    is_within_npu: bool = False  # The NPU takes the node that holds it, whole.


def _inner_scopes(source: SourceModel, outer: Scope, target: timing.Target) -> Iterator[Scope]:
    for node, reason in zip(outer.placement.nodes, outer.placement.reasons, strict=True):
        for attribute, graph in graphs.subgraphs_of(node):
            nodes, own = list(graph.node), graphs.defined_in(graph)
            used = [*(name for each in nodes for name in graphs.reads(each)), *(each.name for each in graph.output)]
            known = {name: outer.placement.known(name) for name in used if name not in own}
            captured: list[native_graph.Value] = [
                (name, element, None if shape is None else list(shape)) for name, (element, shape) in known.items()
            ]
            fixed = [TensorProto() for name in known if name in outer.constants]
            for tensor, name in zip(fixed, filter(outer.constants.__contains__, known), strict=True):
                tensor.CopyFrom(outer.constants[name])
                tensor.name = name
            inputs, outputs = ([native_graph.value_of(x.name, x.type) for x in y] for y in (graph.input, graph.output))
            inputs += [value for value in captured if value[0] not in outer.constants]
            declared = native_graph.declared_values(graph)
            part = source.translator.part(inputs, outputs, declared, [*graph.initializer, *fixed], nodes)
            verdicts = native.survey(part, {}, target, True)
            placement = Placement(part, nodes, [*declared, *captured], verdicts, {}, set(), target, takes_all=False)
            constants = collections.ChainMap(constants_of(graph), outer.constants)  # type: ignore[arg-type]
            path = path_of(outer.path, node, attribute)
            yield (scope := Scope(path, graph, placement, constants, outer.is_within_npu or not reason))
            yield from _inner_scopes(source, scope, target)


def place(source: SourceModel, ranges: Ranges, verdicts: list[native.Verdict], target: timing.Target) -> list[Scope]:
    """The main graph comes first."""
    graph, assumed = source.model.graph, {each.name for each in source.dimensions if each.most is None}
    declared = native_graph.declared_values(graph)
    placement = Placement(source.graph, source.nodes, declared, verdicts, ranges, assumed, target, takes_all=False)
    main = Scope("", graph, placement, constants_of(graph))
    return [main, *_inner_scopes(source, main, target)]
