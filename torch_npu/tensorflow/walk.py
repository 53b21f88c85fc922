"""Records the nodes of a graph in a Module."""

from collections.abc import Sequence

import tensorflow as tf

from torch_npu._C import compiler as native
from torch_npu.tensorflow import folding, operators
from torch_npu.tensorflow.arrays import Array, Builder, Known, TensorList, Value, torch_dtype
from torch_npu.tensorflow.graph import Graph, Node

NO_LOWERING = "the compiler has no lowering for it"
DEPENDS_ON_DATA = "the data decides its shape, its branch or its number of passes"
_MAX_NODES_IN_BODIES = 100_000


class Walk:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._nodes_left = _MAX_NODES_IN_BODIES

    def visit(self, node: Node, inputs: Sequence[Value], graph: Graph) -> dict[str, Value]:
        """Its outputs. Raises ``NotYetKnownError``, or ``native.Refusal``, after which the Module cannot compile."""
        entry = operators.TABLE.get(node.op)
        known = [each.origin for each in inputs if isinstance(each, Array) and isinstance(each.origin, Known)]
        folds = len(known) == len(inputs) and (entry is None or not entry.takes_anything)
        if folds and (folded := folding.fold(node, known, entry is not None)) is not None:
            return dict(zip(node.outputs, map(self.builder.array, folded), strict=True))
        if entry is None:
            raise native.Refusal(operators.why_missing(node) or NO_LOWERING)
        if not entry.takes_anything:
            for dtype in (*(dtype for dtype, _ in node.types), *(getattr(x, "dtype", tf.variant) for x in inputs)):
                torch_dtype(dtype)
        self.builder.recorder.module.set_source((node.name, node.op, node.name.replace(">", "/"), *node.source))
        results = entry.lower(operators.Call(node, self.builder, self.call), *inputs)
        results = [results] if isinstance(results, Array | TensorList) else list(results)
        if lacking := graph.read.intersection(node.outputs[len(results) :]):
            raise native.Refusal(f"its output {min(lacking)!r} is not supported")
        return {
            name: self._typed(result, *kind, (node.op, inputs)) if isinstance(result, Array) else result
            for name, result, kind in zip(node.outputs, results, node.types, strict=False)
        }

    def call(self, body: Graph, arguments: Sequence[Value]) -> list[Value]:
        """A branch, or one pass of a loop."""
        self._nodes_left -= len(body.nodes)
        if self._nodes_left < 0:
            self._nodes_left = _MAX_NODES_IN_BODIES
            raise native.Refusal(f"unrolled, the loops would have over {_MAX_NODES_IN_BODIES:,} ops")
        values = dict(zip(body.inputs, arguments, strict=True))
        for node in body.nodes:
            try:
                values |= self.visit(node, [values[name] for name in node.inputs], body)
            except native.Refusal as refusal:
                raise native.Refusal(f"of the {node.op} inside it, {refusal}") from None
        return [values[name] for name in body.outputs]

    def _typed(
        self, result: Array, dtype: tf.DType, declared: tf.TensorShape, made_by: tuple[str, Sequence[Value]]
    ) -> Array:
        """ATen widens some results, such as a sum of int32."""
        if not isinstance(result.origin, native.Ref):
            return result
        result = Array(self.builder, result.to(dtype).origin, dtype)
        if not declared.is_compatible_with(example := self.builder.recorder.type_of(result.ref)[1]):
            raise native.Refusal(f"its result has the shape {example}, where TensorFlow expects {declared}")
        result.declared, result.made_by = declared, made_by
        return result
