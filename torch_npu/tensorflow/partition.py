"""Chooses the next cluster for the NPU, and the ops that TensorFlow runs after it.

The choice is made when a call gets there, since only then are the shapes known. An op waits for its control inputs as
it does for its data. Variables are read before the cluster and written after it, so their order is TensorFlow's.
"""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from torch_npu._C import compiler as native
from torch_npu._C import timing
from torch_npu.tensorflow import operators
from torch_npu.tensorflow.arrays import Array, Builder, Held, Known, NotYetKnownError, TensorList, Value, torch_dtype
from torch_npu.tensorflow.graph import Graph, Node
from torch_npu.tensorflow.walk import DEPENDS_ON_DATA, NO_LOWERING, Walk

Tensors = dict[str, tf.Tensor]  # What one call holds on the host, by the names of `Held`.
Place = Held | Known


@dataclass(frozen=True)
class Progress:
    """How far a call has come."""

    stage: int
    pending: Sequence[Node]
    places: Mapping[str, Place]  # Of the outputs of the other nodes.


class Assumptions:
    """The host of one cluster. It notes what the cluster takes for granted, so that a later call can check that."""

    is_file = False

    def __init__(self, tensors: Tensors, stage: int) -> None:
        self.tensors, self._stage = tensors, stage
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.contents: dict[str, bytes] = {}
        self.reads: dict[str, tuple[str, tf.DType]] = {}  # The handle of each variable's value.
        self.inputs: list[Place] = []

    def shape(self, tensor: Held) -> tuple[int, ...]:
        shape = tuple(self.tensors[tensor.name].shape)
        if not tensor.is_shape_fixed:
            self.shapes[tensor.name] = shape
        return shape

    def elements(self, tensor: Held) -> np.ndarray[Any, Any]:
        torch_dtype(tensor.dtype)
        self.shape(tensor)
        elements = np.asarray(self.tensors[tensor.name])
        self.contents[tensor.name] = elements.tobytes()
        return elements

    def read(self, variable: Held, dtype: tf.DType, is_shape_fixed: bool) -> Held:
        name = f"{variable.name}@{self._stage}"
        if name not in self.reads:
            self.reads[name] = variable.name, dtype
            self.tensors[name] = tf.raw_ops.ReadVariableOp(resource=self.tensors[variable.name], dtype=dtype)
        return Held(name, dtype, variable.capture, is_shape_fixed)

    def declare(self, recorder: native.Recorder, tensor: Place) -> native.Ref:
        name, shape = (
            ("constant", tensor.elements.shape) if isinstance(tensor, Known) else (tensor.name, self.shape(tensor))
        )
        is_weight = isinstance(tensor, Known) or tensor.capture is not None
        kind = native.InputKind.STATIC if is_weight else native.InputKind.VARIABLE
        ref = recorder.input(name, torch_dtype(tensor.dtype), list(shape), kind)
        self.inputs.append(tensor)
        return ref


def _is_computed(value: Value) -> bool:
    return isinstance(value, TensorList) or isinstance(value.origin, native.Ref)


class Cut:
    """One attempt at a cluster. If it adds to ``refused`` or ``postponed``, another must follow."""

    def __init__(
        self, graph: Graph, before: Progress, assumptions: Assumptions, refused: dict[Node, str], postponed: set[Node]
    ) -> None:
        self.assumptions, assumptions.inputs = assumptions, []
        self.recorder = native.Recorder()
        self.cluster: list[Node] = []  # The nodes that compute.
        self.outputs: list[str] = []
        self.output_bytes = 0
        self.fallbacks: list[tuple[Node, str]] = []
        self._graph, self._refused, self._postponed = graph, refused, postponed
        self._builder = Builder(self.assumptions, self.recorder)
        self._values: dict[str, Value] = {}
        self._pending = {node.name: node for node in before.pending}
        self._last_statements: list[int] = []  # Of each node of the cluster.
        self.places = dict(before.places)
        self._take_what_is_ready()
        self._give_results()
        self._leave_to_tensorflow()
        self.after = Progress(before.stage + 1, list(self._pending.values()), self.places)

    def _is_ready(self, node: Node) -> bool:
        return self._pending.keys().isdisjoint(node.prerequisites)

    def _take_what_is_ready(self) -> None:
        walk = Walk(self._builder)
        for node in list(self._pending.values()):
            if node in self._refused or node in self._postponed or not self._is_ready(node):
                continue
            inputs = [self._values.get(name) or self._builder.array(self.places[name]) for name in node.inputs]
            last_statement = self._builder.last_statement
            try:
                self._values |= walk.visit(node, inputs, self._graph)
            except NotYetKnownError:  # The next cluster will have those inputs from the host.
                if not any(isinstance(each, Array) and _is_computed(each) for each in inputs):
                    self._refused[node] = DEPENDS_ON_DATA
            except native.Refusal as refusal:
                self._refused[node] = str(refusal)
            else:
                del self._pending[node.name]
                if self._builder.last_statement != last_statement:
                    self.cluster.append(node)
                    self._last_statements.append(self._builder.last_statement)

    def _give_results(self) -> None:
        readers: dict[str, list[Node]] = {name: [] for name in self._graph.outputs}
        for node in self._pending.values():
            for name in node.inputs:
                readers.setdefault(name, []).append(node)
        given: dict[native.Ref, Held] = {}
        for name, value in self._values.items():
            if name not in readers:
                continue
            if isinstance(value, TensorList):
                self._keep_list_inside(name, readers[name])
            elif isinstance(value.origin, native.Ref):
                if value.origin not in given:
                    given[value.origin] = Held(name, value.dtype)
                    self.outputs.append(name)
                    self.output_bytes += math.prod(self.recorder.type_of(value.origin)[1]) * value.dtype.size
                    self.recorder.module.output(name, value.origin, [])
                self.places[name] = given[value.origin]
            else:
                self.places[name] = value.origin

    def _keep_list_inside(self, name: str, readers: list[Node]) -> None:
        """A list cannot leave its cluster, so it is made where it is read."""
        maker = next(node for node in self._graph.nodes if name in node.outputs)
        if readers and not any(node in self._refused or node.op not in operators.TABLE for node in readers):
            self._postponed.add(maker)
        else:
            self._refused[maker] = "TensorFlow needs its list"
        self.places[name] = Held(name, tf.variant)

    def _leave_to_tensorflow(self) -> None:
        for node in list(self._pending.values()):
            if not self._is_ready(node):
                continue
            may_fold = not node.is_stateful and all(isinstance(self.places[name], Known) for name in node.inputs)
            if node in self._refused or (node.op not in operators.TABLE and not may_fold):
                self.fallbacks.append((node, self._refused.get(node) or operators.why_missing(node) or NO_LOWERING))
                self.places |= {name: Held(name, kind[0]) for name, kind in zip(node.outputs, node.types, strict=True)}
                del self._pending[node.name]

    def refuse_what_the_target_lacks(self) -> None:
        for statement, reason in self.recorder.module.support(timing.current_target(), None).items():
            if (index := bisect.bisect_left(self._last_statements, statement)) < len(self.cluster):
                self._refused.setdefault(self.cluster[index], reason)


def cut(graph: Graph, before: Progress, assumptions: Assumptions, refused: dict[Node, str]) -> Cut:
    """The attempts share their assumptions, as a refusal may hold only for these shapes."""
    postponed: set[Node] = set()
    while True:
        counts = len(refused), len(postponed)
        attempt = Cut(graph, before, assumptions, refused, postponed)
        if counts == (len(refused), len(postponed)):
            attempt.refuse_what_the_target_lacks()
        if counts != (len(refused), len(postponed)):
            continue
        if len(attempt.after.pending) < len(before.pending) or not before.pending:
            return attempt
        assert postponed, "No op of the graph is ready."
        refused |= dict.fromkeys(postponed, "its list is needed after an op that TensorFlow runs")
        postponed.clear()
