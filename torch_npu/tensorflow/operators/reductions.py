"""Ops along whole axes."""

import math

import tensorflow as tf

from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.arrays import Array
from torch_npu.tensorflow.operators.table import Call, floats, lowers, of_rank, supports

_NAMES = {
    "Sum": "sum.dim_IntList",
    "Mean": "mean.dim",
    "Max": "amax",
    "Min": "amin",
    "All": "all.dims",
    "Any": "any.dims",
}


@lowers("Sum Mean Max Min All Any Prod")
def _reduce(call: Call, x: Array, given: Array) -> Array:
    axes = sorted({x.axis(axis) for axis in given.integers()})
    supports(len(axes) == len(given.integers()), "it is given an axis twice")
    if call.node.op == "Prod":
        for axis in reversed(axes):
            x = x.op("prod.dim_int", axis, call["keep_dims"])
        return x
    # With no axes, ATen would reduce them all.
    return (floats(x) if call.node.op == "Mean" else x).op(_NAMES[call.node.op], axes, call["keep_dims"]) if axes else x


@lowers("ArgMax ArgMin")
def _position(call: Call, x: Array, axis: Array) -> Array:
    x = x.to(tf.uint8) if x.dtype == tf.bool else x
    if x.dtype.is_floating:  # TensorFlow passes over a NaN, which ATen would choose.
        x = x.op("isnan").where(x.filled(-math.inf if call.node.op == "ArgMax" else math.inf), x)
    return x.op(call.node.op.lower(), x.axis(axis.integer()))


@lowers("Cumsum Cumprod")
def _scan(call: Call, x: Array, given: Array) -> Array:
    axis = x.axis(given.integer())
    length = x.shape[axis]
    x = x.op("flip", [axis]) if call["reverse"] else x
    if call["exclusive"]:
        pads = [0, 0] * (x.rank - 1 - axis) + [1, 0]
        x = x.op("constant_pad_nd", pads, int(call.node.op == "Cumprod")).narrow(axis, 0, length)
    x = x.op(call.node.op.lower(), axis)
    return x.op("flip", [axis]) if call["reverse"] else x


@lowers("Softmax LogSoftmax")
def _softmax(call: Call, x: Array) -> Array:
    supports(x.rank > 0, "its input has no axis")
    return x.op("_softmax" if call.node.op == "Softmax" else "_log_softmax", -1, False)


@lowers("TopKV2")
def _top(call: Call, x: Array, count: Array) -> list[Array]:
    """Of equal elements the earlier comes first, which ATen's topk does not promise."""
    sizes.require("ge", of_rank(count, 0).sizes(), 0, "k is negative")
    sizes.require("le", count.sizes(), x.shape[x.axis(-1)], "k is more than the row has")
    ordered = x.op("sort.stable", True, -1, True)
    return [each.narrow(-1, 0, count.sizes()) for each in (ordered, ordered.result(1))]
