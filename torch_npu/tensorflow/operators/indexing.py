"""Ops that choose elements by their places."""

import math

import tensorflow as tf

from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.arrays import Array
from torch_npu.tensorflow.operators.control import read_variable
from torch_npu.tensorflow.operators.table import Call, lowers, same_shape, supports
from torch_npu.tensorflow.sizes import Size


@lowers("Slice")
def _slice(call: Call, x: Array, starts: Array, lengths: Array) -> Array:
    for vector in (starts, lengths):
        same_shape(vector.shape, [x.rank])
    for axis, (size, start, given) in enumerate(zip(x.shape, starts.sizes(), lengths.sizes(), strict=True)):
        length = size - start if given == -1 else given
        sizes.require("ge", sizes.lesser(start, length), 0, "a start or a length is negative")
        sizes.require("le", start + length, size, "the slice ends past the axis")
        x = x if (start, given) == (0, -1) else x.narrow(axis, start, length)
    return x


def _sliced(x: Array, axis: int, start: Size | None, end: Size | None, step: int) -> Array:
    if step > 0:
        return x if (start, end, step) == (None, None, 1) else x.op("slice.Tensor", axis, start, end, step)
    # Place p is place -1 - p of the reversed axis.
    start, end = (None if place is None else -1 - place for place in (start, end))
    return x.op("flip", [axis]).op("slice.Tensor", axis, start, end, -step)


@lowers("StridedSlice")
def _strided_slice(call: Call, x: Array, starts: Array, ends: Array, steps: Array) -> Array:
    parts = list(zip(starts.sizes(), ends.sizes(), steps.integers(), strict=True))

    def has(mask: str, index: int) -> bool:
        return bool(call[f"{mask}_mask"] >> index & 1)

    axis = 0
    for index, (start, end, step) in enumerate(parts):
        if has("ellipsis", index):
            axis = x.rank - sum(not has("new_axis", later) for later in range(index + 1, len(parts)))
        elif has("new_axis", index):
            x, axis = x.op("unsqueeze", axis), axis + 1
        elif has("shrink_axis", index):
            x = x.op("select.int", x.axis(axis), start)
        else:
            supports(step != 0, "a step is 0")
            x = _sliced(
                x, x.axis(axis), None if has("begin", index) else start, None if has("end", index) else end, step
            )
            axis += 1
    return x


def _gather(x: Array, indices: Array, axis: int, batch_axes: int) -> Array:
    batch_axes += indices.rank * (batch_axes < 0)
    supports(0 <= batch_axes <= axis, "its axis is among the batch's")
    shape, picked = x.shape, indices.shape[batch_axes:]
    same_shape(shape[:batch_axes], indices.shape[:batch_axes])
    if batch_axes == 0:
        found = x.op("index_select", axis, indices.reshape([indices.count]))
    else:
        parts = (shape[:batch_axes], shape[batch_axes:axis], picked, shape[axis + 1 :])
        batch, before, count, after = (math.prod(part) for part in parts)
        places = indices.to(tf.int64).reshape([batch, 1, count, 1]).op("expand", [batch, before, count, after])
        found = x.reshape([batch, before, shape[axis], after]).op("gather", 2, places)
    return found.reshape([*shape[:axis], *picked, *shape[axis + 1 :]])


lowers("GatherV2")(lambda call, x, indices, axis: _gather(x, indices, x.axis(axis.integer()), call["batch_dims"]))


@lowers("ResourceGather", takes_anything=True)
def _gather_from_variable(call: Call, variable: Array, indices: Array) -> Array:
    supports(call["batch_dims"] >= 0, "its batch_dims is negative")
    table = read_variable(variable, call["dtype"], is_shape_fixed=False)
    return _gather(table, indices, call["batch_dims"], call["batch_dims"])


@lowers("GatherNd")
def _gather_nd(call: Call, x: Array, indices: Array) -> Array:
    depth = sizes.fixed(indices.shape[-1])
    supports(0 < depth <= x.rank, f"its indices have {depth} coordinates")
    supports(call.node.attributes.get("bad_indices_policy") != b"IGNORE", "it ignores bad indices")
    coordinates = [indices.to(tf.int64).op("select.int", -1, axis) for axis in range(depth)]
    # TensorFlow refuses a negative one, which ATen would count from the end.
    return x.op("index.Tensor", [each.op("lt.Scalar", 0).where(each.filled(1 << 62), each) for each in coordinates])


@lowers("OneHot")
def _one_hot(call: Call, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    axis = indices.axis(call["axis"], extra=1)
    classes = call.builder.call("arange", depth.sizes(), tf.int64).reshape(
        [depth.sizes()] + [1] * (indices.rank - axis)
    )
    return indices.to(tf.int64).op("unsqueeze", axis).op("eq.Tensor", classes).where(on, off)


@lowers("MatrixBandPart")
def _band(call: Call, x: Array, given_below: Array, given_above: Array) -> Array:
    below, above = given_below.integer(), given_above.integer()
    for count, axis in ((below, -2), (above, -1)):
        sizes.require("le", count, x.shape[x.axis(axis)], "its band is wider than the matrix")
    x = x if below < 0 else x.op("triu", -below)
    return x if above < 0 else x.op("tril", above)
