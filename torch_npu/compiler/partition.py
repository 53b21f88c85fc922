"""Rewrites a graph as calls of regions, with the nodes that the compiler does not take left between them."""

import operator
from collections.abc import Iterable

from torch.fx import Graph, GraphModule, Node

from torch_npu.compat.private_compile import AtenOp, schema_of
from torch_npu.compiler.capability import Role, assign_roles, tensors_of
from torch_npu.compiler.layout import conform, promised_strides
from torch_npu.compiler.options import Options
from torch_npu.compiler.region import Region


class _Partitioner:
    def __init__(self, graph: Graph) -> None:
        self.roles = assign_roles(graph)
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        # The nodes that hold data or are run once, which a free node stands for.
        self.bases: dict[Node, set[Node]] = {}
        for node, role in self.roles.items():
            self.bases[node] = self.needs([node]) if role is Role.FREE else {node}

    def needs(self, nodes: Iterable[Node]) -> set[Node]:
        return {base for node in nodes for source in node.all_input_nodes for base in self.bases[source]}

    def ordered(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def free_nodes_for(self, nodes: Iterable[Node]) -> set[Node]:
        found: set[Node] = set()
        pending = list(nodes)
        while pending:
            for source in pending.pop().all_input_nodes:
                if self.roles[source] is Role.FREE and source not in found:
                    found.add(source)
                    pending.append(source)
        return found

    def steps(self) -> list[Node | set[Node]]:
        """Eager nodes and regions, in an order to run them. An eager node ends a region only if it must follow it."""
        steps: list[Node | set[Node]] = []
        region: set[Node] = set()
        device = None
        for node, role in self.roles.items():
            if role is Role.FREE:
                continue
            if role is Role.EAGER:
                ends_region = node.op == "output" or _may_mutate(node) or not region.isdisjoint(self.needs([node]))
            else:
                previous, device = device, device if node.target is operator.getitem else tensors_of(node)[0].device
                ends_region = device != previous
            if ends_region and region:
                steps.append(region)
                region = set()
            if role is Role.EAGER:
                steps.append(node)
            elif node.target is not operator.getitem:
                region.update([node], (user for user in node.users if user.target is operator.getitem))
        return steps


def _may_mutate(node: Node) -> bool:
    return isinstance(node.target, AtenOp) and schema_of(node.target).is_mutable


def partition(module: GraphModule, static_positions: Iterable[int], options: Options) -> GraphModule:
    """``static_positions`` are those of the inputs that are expected to stay the same between calls."""
    partitioner = _Partitioner(module.graph)
    placeholders = module.graph.find_nodes(op="placeholder")
    static = {placeholders[position] for position in static_positions}
    steps = partitioner.steps()
    needs = [partitioner.needs(step) - step if isinstance(step, set) else partitioner.needs([step]) for step in steps]
    needed = set().union(*needs)

    graph = Graph()
    copies: dict[Node, Node] = {}
    for step, inputs in zip(steps, needs, strict=True):
        if isinstance(step, Node):
            for node in [*partitioner.ordered(partitioner.free_nodes_for([step]) - copies.keys()), step]:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            if strides := promised_strides(step):
                copies[step] = graph.call_function(conform, (copies[step], strides))
        elif outputs := partitioner.ordered(step & needed):
            region = Region(
                device=tensors_of(outputs[0])[0].device,
                options=options,
                nodes=partitioner.ordered(step | partitioner.free_nodes_for(step)),
                inputs=partitioner.ordered(inputs),
                outputs=outputs,
                static_inputs=static & inputs,
            )
            call = graph.call_function(region, tuple(copies[node] for node in region.inputs))
            for index, node in enumerate(outputs):
                copies[node] = graph.call_function(operator.getitem, (call, index))
    return GraphModule(module, graph)
