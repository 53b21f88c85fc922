"""Works out the ops that read only constants and sizes, as those before a ``Reshape`` do."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from torch_npu._C import compiler as native
from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.arrays import Known
from torch_npu.tensorflow.graph import Node

_MAX_ELEMENTS = 4096  # The device is left what is larger, which it too computes only once.
_GROWING = ("Fill", "BroadcastTo", "Tile", "OneHot")
# Ops that only move elements, with the inputs that they take those from.
_MOVES = {
    **dict.fromkeys(("StridedSlice", "Slice", "GatherV2", "SplitV", "Unpack", "ReverseV2", "Tile"), slice(1)),
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze", "Transpose", "BroadcastTo"), slice(1)),
    **dict.fromkeys(("Split", "Fill"), slice(1, 2)),
    "Pack": slice(None),
    "ConcatV2": slice(-1),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": sizes.greater,
    "Minimum": sizes.lesser,
}


def _evaluated(node: Node, inputs: list[Known]) -> list[Known]:
    try:
        return [
            Known(np.asarray(each.numpy(), each.dtype.as_numpy_dtype), each.dtype)
            for each in node.run([x.in_tensorflow for x in inputs])
        ]
    except tf.errors.OpError as error:
        raise native.Refusal(f"TensorFlow refuses its inputs: {error.message}") from None


def _moved(node: Node, inputs: list[Known]) -> list[Known] | None:
    """TensorFlow moves the places of the elements, which then give way to the formulas."""
    elements: list[sizes.Size] = []
    numbered = list(inputs)
    for index in range(len(inputs))[_MOVES[node.op]]:
        given = inputs[index]
        numbers = len(elements) + np.arange(given.elements.size).reshape(given.elements.shape)
        numbered[index] = Known.of_sizes(numbers, given.dtype)
        elements += given.elements.ravel().tolist()
    if any(each.is_symbolic for each in numbered):
        return None
    table = np.array(elements, dtype=object)
    return [Known.of_sizes(table[each.elements], each.dtype) for each in _evaluated(node, numbered)]


def _symbolic(node: Node, inputs: list[Known]) -> list[Known] | None:
    dtype, elements = node.types[0][0], [each.elements.astype(object) for each in inputs]
    if dtype not in (tf.int32, tf.int64):
        return None
    if node.op in _MOVES:
        return _moved(node, inputs)
    if node.op in _ARITHMETIC:
        return [Known.of_sizes(np.frompyfunc(_ARITHMETIC[node.op], len(inputs), 1)(*elements), dtype)]
    if node.op == "Prod" and not inputs[1].is_symbolic:
        axes = tuple(elements[1].flat)
        return [Known.of_sizes(np.prod(elements[0], axes, keepdims=node.attributes["keep_dims"]), dtype)]
    return [Known(elements[0], dtype)] if node.op == "Cast" else None


def fold(node: Node, inputs: list[Known], has_lowering: bool) -> list[Known] | None:
    """None if it is for the device, or for TensorFlow at each call."""
    if node.is_stateful or not node.types or any(dtype in (tf.variant, tf.resource) for dtype, _ in node.types):
        return None
    if node.op in _GROWING and not (node.types[0][0].is_integer and node.types[0][1].rank in (0, 1)):
        return None
    if has_lowering and any(each.elements.size > _MAX_ELEMENTS for each in inputs):
        return None
    return _symbolic(node, inputs) if any(each.is_symbolic for each in inputs) else _evaluated(node, inputs)
