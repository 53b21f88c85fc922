"""Ops that ask for a shape, change one, or make a tensor from one."""

import itertools

import tensorflow as tf

from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.arrays import Array, Known
from torch_npu.tensorflow.operators.table import Call, lowers, of_rank, same_shape, supports
from torch_npu.tensorflow.sizes import Size


def _size_list(given: Array) -> list[Size]:
    supports(given.rank <= 1, "its sizes are not a vector")
    found = given.sizes()
    return found if isinstance(found, list) else [found]


def _lengths(given: Array) -> list[Size]:
    """ATen gives -1 a meaning."""
    for size in (found := _size_list(given)):
        sizes.require("ge", size, 0, "a size is negative")
    return found


def _pairs(given: Array, count: int) -> list[tuple[Size, Size]]:
    same_shape(given.shape, [count, 2])
    pairs = [(before, after) for before, after in given.sizes()]
    for size in itertools.chain(*pairs):
        sizes.require("ge", size, 0, "a padding is negative")
    return pairs


def pad(x: Array, pairs: list[tuple[Size, Size]], number: float = 0) -> Array:
    """``pairs`` are for the last axes."""
    flat = [size for pair in reversed(pairs) for size in pair]
    return x if all(size == 0 for size in flat) else x.op("constant_pad_nd", flat, number)


@lowers("Const", takes_anything=True)
def _constant(call: Call) -> Array:
    supports(call["dtype"] not in (tf.variant, tf.resource), f"the NPU has no {call['dtype'].name}")
    return call.builder.array(call.node.constant)


@lowers("Shape ShapeN Size Rank", takes_anything=True)
def _shape(call: Call, *tensors: Array) -> list[Array]:
    supports(all(isinstance(x, Array) for x in tensors), "it asks for the shape of a list")
    found = [x.rank if call.node.op == "Rank" else x.count if call.node.op == "Size" else x.shape for x in tensors]
    return [call.builder.array(Known.of_sizes(each, call.node.types[0][0])) for each in found]


@lowers("EnsureShape")
def _ensure_shape(call: Call, x: Array) -> Array:
    if (wanted := tf.TensorShape(call["shape"])).rank is not None:
        supports(wanted.rank == x.rank, f"its input has the rank {x.rank}, not {wanted.rank}")
        for size, expected in zip(x.shape, wanted, strict=True):
            sizes.require("eq", size, size if expected is None else expected, "its input has another shape")
    return x


lowers("Reshape")(lambda call, x, shape: x.reshape(_size_list(shape)))
lowers("ExpandDims")(lambda call, x, axis: x.op("unsqueeze", x.axis(axis.integer(), extra=1)))
lowers("Transpose")(lambda call, x, order: x.permute(*order.integers()))
lowers("BroadcastTo")(lambda call, x, shape: x.op("expand", _lengths(shape)))
lowers("Fill")(lambda call, shape, value: of_rank(value, 0).op("expand", _lengths(shape)))
lowers("Tile")(lambda call, x, counts: of_rank(x, len(_size_list(counts))).op("repeat", _size_list(counts)))
lowers("ReverseV2")(lambda call, x, axes: x.op("flip", axes.integers()))
lowers("Pack")(lambda call, *pieces: call.builder.call("stack", pieces, call["axis"]))


@lowers("ConcatV2")
def _join(call: Call, *inputs: Array) -> Array:
    *pieces, axis = inputs
    return call.builder.call("cat", [of_rank(each, pieces[0].rank) for each in pieces], axis.integer())


@lowers("Squeeze")
def _squeeze(call: Call, x: Array) -> Array:
    axes = [x.axis(axis) for axis in call["squeeze_dims"]]
    axes = axes or [axis for axis, size in enumerate(x.shape) if sizes.fixed(size) == 1]
    for axis in axes:
        sizes.require("eq", x.shape[axis], 1, "an axis to drop is longer than 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


@lowers("Unpack")
def _unpack(call: Call, x: Array) -> list[Array]:
    axis = x.axis(call["axis"])
    sizes.require("eq", x.shape[axis], call["num"], "the axis has another length")
    return [x.op("select.int", axis, index) for index in range(call["num"])]


def _split(x: Array, axis: int, lengths: list[Size]) -> list[Array]:
    *starts, total = itertools.accumulate(lengths, initial=0)
    for length in lengths:
        sizes.require("ge", length, 0, "the length of a piece is negative")
    sizes.require("eq", total, x.shape[axis], "the pieces do not make up the axis")
    return [x.narrow(axis, start, length) for start, length in zip(starts, lengths, strict=True)]


@lowers("Split")
def _split_evenly(call: Call, given: Array, x: Array) -> list[Array]:
    axis = x.axis(given.integer())
    return _split(x, axis, [x.shape[axis] // call["num_split"]] * call["num_split"])


@lowers("SplitV")
def _split_by_lengths(call: Call, x: Array, given: Array, given_axis: Array) -> list[Array]:
    axis, lengths = x.axis(given_axis.integer()), given.sizes()
    rest = x.shape[axis] - sum(length for length in lengths if length != -1)
    return _split(x, axis, [rest if length == -1 else length for length in lengths])


@lowers("Range")
def _range(call: Call, start: Array, end: Array, step: Array) -> Array:
    supports(start.dtype.is_integer, "it counts in floats, up to a limit that is not a constant")
    return call.builder.call("arange.start_step", start.sizes(), end.sizes(), step.integer(), start.dtype)


@lowers("Pad PadV2")
def _pad(call: Call, x: Array, given: Array, value: Array | None = None) -> Array:
    pairs, number = _pairs(given, x.rank), 0 if value is None else value.sizes()
    if x.rank == 4 and pairs[0] == pairs[3] == (0, 0):  # In this form a convolution takes it over.
        return pad(x.permute(0, 3, 1, 2), pairs[1:3], number).permute(0, 2, 3, 1)
    return pad(x, pairs, number)


@lowers("MirrorPad")
def _mirror(call: Call, x: Array, given: Array) -> Array:
    skipped = int(call["mode"] == "REFLECT")
    for axis, (before, after) in enumerate(_pairs(given, x.rank)):
        if (before, after) != (0, 0):
            length = x.shape[axis]
            sizes.require("le", sizes.greater(before, after) + skipped, length, "the padding is longer than the axis")
            first, last = x.narrow(axis, skipped, before), x.narrow(axis, length - skipped - after, after)
            x = call.builder.call("cat", [first.op("flip", [axis]), x, last.op("flip", [axis])], axis)
    return x


@lowers("DepthToSpace SpaceToDepth")
def _shuffle(call: Call, x: Array) -> Array:
    supports(call["data_format"] == "NHWC", "its channels are not last")
    (batch, height, width, depth), block = of_rank(x, 4).shape, call["block_size"]
    if call.node.op == "DepthToSpace":
        split = [batch, height, width, block, block, depth // (block * block)]
        joined = [batch, height * block, width * block, split[-1]]
    else:
        split = [batch, height // block, block, width // block, block, depth]
        joined = [batch, split[1], split[3], depth * block * block]
    return x.reshape(split).permute(0, 1, 3, 2, 4, 5).reshape(joined)


@lowers("SpaceToBatchND")
def _space_to_batch(call: Call, x: Array, given: Array, paddings: Array) -> Array:
    """TensorFlow puts this pair of ops around a dilated convolution."""
    blocks = given.integers()
    count = len(blocks)
    x = pad(x, _pairs(paddings, count) + [(0, 0)] * (x.rank - 1 - count))
    batch, rest = x.shape[0], x.shape[1 + count :]
    outer = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    x = x.reshape([batch, *itertools.chain(*zip(outer, blocks, strict=True)), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.rank)]
    return x.permute(*order).reshape([-1, *outer, *rest])


@lowers("BatchToSpaceND")
def _batch_to_space(call: Call, x: Array, given: Array, crops: Array) -> Array:
    blocks = given.integers()
    count = len(blocks)
    outer, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    x = x.reshape([*blocks, -1, *outer, *rest])
    pairs = [(count + 1 + axis, axis) for axis in range(count)]
    lengths = [size * block for size, block in zip(outer, blocks, strict=True)]
    x = x.permute(count, *itertools.chain(*pairs), *range(2 * count + 1, x.rank)).reshape([-1, *lengths, *rest])
    for axis, (before, after) in enumerate(_pairs(crops, count)):
        sizes.require("le", before + after, lengths[axis], "it crops more than the axis has")
        x = x.narrow(axis + 1, before, lengths[axis] - before - after)
    return x
