"""Runs a graph as stages: each reads variables, launches a cluster on the NPU, and runs some ops in TensorFlow."""

import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import torch

from torch_npu import _C
from torch_npu._C import compiler as native
from torch_npu._controls import stats
from torch_npu.compat import private_tensorflow
from torch_npu.reporting import entries, listeners
from torch_npu.tensorflow import partition, transfers
from torch_npu.tensorflow.arrays import Held, Known
from torch_npu.tensorflow.graph import Graph, Node
from torch_npu.tensorflow.partition import Place, Progress, Tensors

_KEPT_STAGES = 64  # For each point of a graph.
_ADVICE = "Use ops that the NPU has, or do this step outside the compiled function."


def _on_host(place: Place, tensors: Tensors) -> tf.Tensor:
    return place.in_tensorflow if isinstance(place, Known) else tensors[place.name]


def _size_bytes(tensors: Sequence[tf.Tensor]) -> int:
    return sum(
        each.shape.num_elements() * each.dtype.size for each in tensors if each.dtype.is_numeric or each.dtype.is_bool
    )


def _op_name(node: Node) -> str:
    return f"tf.{node.op}"


class _Stage:
    """For the calls that agree with the one that it was made for. Raises ``native.Refusal``."""

    def __init__(self, cut: partition.Cut, weights: transfers.Weights) -> None:
        assumed = cut.assumptions
        self.after = cut.after
        self.successors: list[_Stage] = []
        self._weights, self._inputs, self._outputs = weights, assumed.inputs, cut.outputs
        self._shapes, self._contents, self._reads = assumed.shapes, assumed.contents, assumed.reads
        self._read = private_tensorflow.variable_reader([dtype for _, dtype in self._reads.values()])
        self._constants = {each: weights.constant(each) for each in self._inputs if isinstance(each, Known)}
        self._fallbacks = cut.fallbacks
        self.refusals = [entries.Refusal(reason, *node.source, op=_op_name(node)) for node, reason in cut.fallbacks]
        self.regions: list[entries.Region] = []
        if self._outputs:
            self._compile(cut)

    def _compile(self, cut: partition.Cut) -> None:
        module, tensors = cut.recorder.module, cut.assumptions.tensors
        module.set_facts([fact for facts in native.facts_of(self._sent(tensors)) for fact in facts])
        self._executable, _, _ = module.compile(set(), None, [])
        self._programs = native.Specialisations(self._weights.device.index)
        stats.count("compiles")
        sent = [tensors[each.name] for each in self._inputs if isinstance(each, Held) and each.capture is None]
        source = next((node.source for node in cut.cluster if node.source.lineno), ("", 0))
        moved = _size_bytes(sent) + cut.output_bytes
        self.regions.append(entries.Region("", *source, ops=len(cut.cluster), transferred_bytes=moved))

    def admits(self, tensors: Tensors) -> bool:
        """It also reads the variables."""
        if not self._holds(tensors, of_variables=False):
            return False
        if self._reads:
            values = self._read([tensors[handle] for handle, _ in self._reads.values()])
            tensors.update(zip(self._reads, values, strict=True))
        return self._holds(tensors, of_variables=True)

    def _holds(self, tensors: Tensors, of_variables: bool) -> bool:
        return all(
            tuple(tensors[name].shape) == shape
            for name, shape in self._shapes.items()
            if (name in self._reads) == of_variables
        ) and all(
            np.asarray(tensors[name]).tobytes() == content
            for name, content in self._contents.items()
            if (name in self._reads) == of_variables
        )

    def _sent(self, tensors: Tensors) -> tuple[torch.Tensor, ...]:
        def sent(place: Place) -> torch.Tensor:
            if isinstance(place, Known):
                return self._constants[place]
            if place.capture is not None:
                return self._weights.captured(place.capture, tensors[place.name])
            return transfers.host_view(tensors[place.name]).to(self._weights.device)

        return tuple(map(sent, self._inputs))

    def run(self, tensors: Tensors) -> None:
        if self._outputs:
            results = self._programs.run(self._sent(tensors), self._executable.instantiate)
            assert results is not None, "A cluster refuses the inputs that it was compiled for."
            tensors.update(zip(self._outputs, map(transfers.to_tensorflow, results), strict=True))
        for node, reason in self._fallbacks:
            _C.admit_fallback(_op_name(node), reason)
            inputs = [_on_host(self.after.places[name], tensors) for name in node.inputs]
            outputs = node.run(inputs)
            tensors.update(zip(node.outputs, outputs, strict=True))
            if listeners.active:
                moved = _size_bytes([*inputs, *outputs])
                listeners.publish(
                    entries.Fallback(reason, *node.source, advice=_ADVICE, op=_op_name(node), transferred_bytes=moved)
                )


class Plan:
    """The stages of one concrete function. They form a tree, as each serves only certain shapes and branches."""

    def __init__(self, graph: Graph, inputs: Sequence[Held], weights: transfers.Weights) -> None:
        self._graph, self._weights = graph, weights
        self._start = Progress(0, graph.nodes, dict(zip(graph.inputs, inputs, strict=True)))
        self._first: list[_Stage] = []
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor], entries.Graph | None]:
        """The outputs, and an account of the stages if any is new."""
        tensors = dict(zip(self._graph.inputs, inputs, strict=True))
        progress, choices, path, is_new = self._start, self._first, [], False
        while progress.pending:
            with self._lock:
                stage = next((each for each in choices if each.admits(tensors)), None)
                if stage is None:
                    stage, is_new = self._new_stage(progress, tensors), True
                choices[:] = [stage, *(each for each in choices if each is not stage)][:_KEPT_STAGES]
            stage.run(tensors)
            path.append(stage)
            progress, choices = stage.after, stage.successors
        outputs = [_on_host(progress.places[name], tensors) for name in self._graph.outputs]
        return outputs, self._account(path) if is_new else None

    def _new_stage(self, progress: Progress, tensors: Tensors) -> _Stage:
        refused: dict[Node, str] = {}
        assumptions = partition.Assumptions(tensors, progress.stage)
        while True:
            cut = partition.cut(self._graph, progress, assumptions, refused)
            try:
                return _Stage(cut, self._weights)
            except native.Refusal as refusal:
                refused |= dict.fromkeys(cut.cluster, f"its cluster cannot be compiled: {refusal}")

    def _account(self, path: Sequence[_Stage]) -> entries.Graph:
        source = next((node.source for node in self._graph.nodes if node.source.lineno), ("", 0))
        regions = [region for stage in path for region in stage.regions]
        return entries.Graph(
            "inference", *source, regions=regions, refusals=[x for each in path for x in each.refusals]
        )
