"""A traced function as one list of ops, with the functions that it calls written out in place."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from torch_npu._source import Source
from torch_npu.compat import private_tensorflow
from torch_npu.tensorflow import places
from torch_npu.tensorflow.arrays import Known

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BODIES = {"If": ("else_branch", "then_branch"), "Case": ("branches",), "While": ("cond", "body")}
_TRAINING_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")
_TRAINING_OP = re.compile(r"Resource(Sparse)?Apply|SymbolicGradient")
_MAX_NESTING = 64


@dataclass(eq=False)
class Node:
    """Output ``i`` of a node is named ``f"{name}:{i}"``."""

    name: str
    op: str
    inputs: list[str]
    after: list[str]  # The nodes that must have run, though it reads nothing of theirs.
    source: Source
    attributes: dict[str, Any] = field(default_factory=dict)
    types: list[tuple[tf.DType, tf.TensorShape]] = field(default_factory=list)
    is_stateful: bool = False
    bodies: list["Graph"] = field(default_factory=list)  # The branches of a choice, or a loop's test and body.

    @functools.cached_property
    def outputs(self) -> list[str]:
        return [f"{self.name}:{index}" for index in range(len(self.types))]

    @functools.cached_property
    def prerequisites(self) -> set[str]:
        return {*self.after, *(name.rpartition(":")[0] for name in self.inputs)}

    @functools.cached_property
    def run(self) -> Callable[[list[tf.Tensor]], list[tf.Tensor]]:
        """In TensorFlow."""
        return private_tensorflow.eager_op(self.op, self.attributes, len(self.types))

    @functools.cached_property
    def constant(self) -> Known:
        return Known(tf.make_ndarray(self.attributes["value"]), self.attributes["dtype"])


@dataclass
class Graph:
    inputs: list[str]
    nodes: list[Node]  # Each comes after its prerequisites.
    outputs: list[str]

    @functools.cached_property
    def read(self) -> set[str]:
        return {*self.outputs, *(name for node in self.nodes for name in node.inputs)}

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()


def _node(op: tf.Operation, name: str, inputs: list[str], after: list[str], caller: Source, depth: int) -> Node:
    attributes = {key: op.get_attr(key) for key in op.node_def.attr if not key.startswith("_")}
    lines = ((frame.filename, frame.lineno) for frame in reversed(op.traceback or ()))
    source = found if (found := places.innermost(lines)).lineno else caller
    types = [(output.dtype.base_dtype, output.shape) for output in op.outputs]
    node = Node(name, op.type, inputs, after, source, attributes, types, private_tensorflow.is_stateful(op))
    for key in _BODIES.get(op.type.removeprefix("Stateless"), ()):
        for function in attributes[key] if key == "branches" else [attributes[key]]:
            node.bodies.append(flatten(private_tensorflow.called_graph(op.graph, function.name), source, depth + 1))
    return node


def _needed(graph: Any) -> list[tf.Operation]:
    """What the results and the side effects depend on, in an order in which it can run."""
    order: list[tf.Operation] = []
    seen = {tensor.op for tensor in graph.inputs}
    pending = [(op, False) for op in reversed([*graph.control_outputs, *(tensor.op for tensor in graph.outputs)])]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            order.append(op)
        elif op not in seen:
            seen.add(op)
            earlier = [*op.control_inputs, *(tensor.op for tensor in op.inputs)]
            pending += [(op, True), *((each, False) for each in reversed(earlier))]
    return order


def _write_out(
    graph: Any, prefix: str, arguments: list[str], after: list[str], caller: Source, depth: int
) -> tuple[list[Node], list[str]]:
    if depth > _MAX_NESTING:
        raise ValueError(f"Its functions, loops and branches are nested more than {_MAX_NESTING} deep.")
    names = {tensor.name: argument for tensor, argument in zip(graph.inputs, arguments, strict=True)}
    placeholders = {tensor.op for tensor in graph.inputs}
    nodes: list[Node] = []
    for op in _needed(graph):
        inputs = [names[tensor.name] for tensor in op.inputs]
        earlier = [*after, *(prefix + each.name for each in op.control_inputs if each not in placeholders)]
        node = _node(op, prefix + op.name, inputs, earlier, caller, depth)
        outputs = node.outputs
        if op.type in _CALLS:
            called = private_tensorflow.called_graph(op.graph, node.attributes["f"].name)
            inner, outputs = _write_out(called, f"{node.name}>", inputs, earlier, node.source, depth + 1)
            nodes += inner
            # What waited for the call waits for all that it does. Its results may be its own arguments.
            done = [*earlier, *(each.name for each in inner)]
            node = dataclasses.replace(node, op="IdentityN", inputs=outputs, after=done, is_stateful=False)
            outputs = node.outputs
        nodes.append(node)
        names.update(zip((tensor.name for tensor in op.outputs), outputs, strict=True))
    return nodes, [names[tensor.name] for tensor in graph.outputs]


def flatten(graph: Any, caller: Source, depth: int = 0) -> Graph:
    inputs = [f"<input>:{index}" for index in range(len(graph.inputs))]
    return Graph(inputs, *_write_out(graph, "", inputs, [], caller, depth))


def refuse_training(graph: Graph) -> None:
    for node in graph.all_nodes():
        if _TRAINING_SCOPE.search(node.name.replace(">", "/")) or _TRAINING_OP.match(node.op):
            raise NotImplementedError(
                f"This function computes or applies gradients, in {node.name!r} at {node.source}, and the NPU runs "
                "TensorFlow only for inference. Train with tf.function, and compile the forward pass alone."
            )
