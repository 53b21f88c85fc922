"""Products, convolutions, pooling, normalisation and resizing. Their channels are moved to the front by views."""

import numpy as np
import tensorflow as tf

from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.arrays import Array, Known
from torch_npu.tensorflow.operators.shapes import pad
from torch_npu.tensorflow.operators.table import Call, floats, lowers, of_rank, same_shape, supports
from torch_npu.tensorflow.sizes import Size


@lowers("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _product(call: Call, a: Array, b: Array) -> Array:
    flags = ("transpose_a", "transpose_b") if call.node.op == "MatMul" else ("adj_x", "adj_y")
    supports(a.dtype == b.dtype == call.node.types[0][0], "its factors and its result differ in type")
    supports(min(a.rank, b.rank) >= 2, "a factor is not a matrix")
    if call.node.op == "MatMul":
        a, b = of_rank(a, 2), of_rank(b, 2)
    elif call.node.op == "BatchMatMul":
        same_shape(a.shape[:-2], b.shape[:-2])
    a, b = (x.op("transpose.int", -1, -2) if call[flag] else x for x, flag in zip((a, b), flags, strict=True))
    return a.op("matmul", b)


@lowers("Einsum")
def _einsum(call: Call, *factors: Array) -> Array:
    """TensorFlow broadcasts only the axes of an ellipsis."""
    result, lengths = call.builder.call("einsum", call["equation"], factors), dict[str, Size]()
    for labels, factor in zip(call["equation"].partition("->")[0].split(","), factors, strict=True):
        first, _, last = labels.partition("...")
        shape = factor.shape
        for label, size in zip(first + last, shape[: len(first)] + shape[len(shape) - len(last) :], strict=True):
            if lengths.setdefault(label, size) is not size:
                same_shape([lengths[label]], [size])
    return result


class _Window:
    """The settings of a convolution or a pooling, for the spatial axes alone."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._rank = len(call["strides"])
        self._is_last = call["data_format"].endswith("C")
        self._order = [0, self._rank - 1, *range(1, self._rank - 1)] if self._is_last else list(range(self._rank))
        self.strides, self.dilations = self.spatial("strides"), self.spatial("dilations")

    def spatial(self, attribute: str) -> list[int]:
        given = self._call.node.attributes.get(attribute) or [1] * self._rank
        batch, channels, *rest = (given[axis] for axis in self._order)
        supports(batch == channels == 1, f"its {attribute} are not 1 for the batch and the channels")
        return rest

    def channels_first(self, x: Array) -> Array:
        return of_rank(floats(x), self._rank).permute(*self._order)

    def channels(self, x: Array) -> Size:
        return of_rank(x, self._rank).shape[self._order[1]]

    def restored(self, x: Array) -> Array:
        return x.permute(*map(self._order.index, range(self._rank)))

    def lengths(self, shape: list[Size]) -> list[Size]:
        supports(len(shape) == self._rank, f"an input has the rank {len(shape)}, not {self._rank}")
        return [shape[axis] for axis in self._order[2:]]

    def padding(self, lengths: list[Size], kernel: list[int]) -> list[tuple[Size, Size]]:
        if self._call["padding"] == "EXPLICIT":
            given = self._call["explicit_paddings"]
            return [(given[2 * axis], given[2 * axis + 1]) for axis in self._order[2:]]
        pairs: list[tuple[Size, Size]] = []
        for length, size, stride, dilation in zip(lengths, kernel, self.strides, self.dilations, strict=True):
            last = 1 if stride == 1 else (length - 1) % stride + 1  # From the start of the last window.
            total = sizes.greater((size - 1) * dilation + 1 - last, 0) if self._call["padding"] == "SAME" else 0
            pairs.append((total // 2, total - total // 2))
        return pairs


def _kernel(filters: Array) -> list[int]:
    return [sizes.fixed(size) for size in filters.shape[:-2]]


def _outputs_first(filters: Array) -> Array:
    return filters.permute(filters.rank - 1, filters.rank - 2, *range(filters.rank - 2))


@lowers("Conv2D Conv3D DepthwiseConv2dNative")
def _convolution(call: Call, x: Array, filters: Array) -> Array:
    window, kernel = _Window(call), _kernel(filters)
    if call.node.op == "DepthwiseConv2dNative":
        same_shape([window.channels(x)], filters.shape[-2:-1])
        filters = filters.reshape([*kernel, 1, -1])
    image, none = window.channels_first(x), [0] * len(kernel)
    groups = sizes.fixed(image.shape[1]) // max(sizes.fixed(filters.shape[-2]), 1)
    padded = pad(image, window.padding(window.lengths(x.shape), kernel))
    settings = window.strides, none, window.dilations, False, none, groups
    return window.restored(padded.op("convolution", _outputs_first(filters), None, *settings))


@lowers("Conv2DBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(call: Call, shape: Array, filters: Array, x: Array) -> Array:
    window, kernel = _Window(call), _kernel(filters)
    supports(len(shape.sizes()) == x.rank, "it is given only the spatial sizes of its result")
    channels = shape.sizes()[-1 if call["data_format"].endswith("C") else 1]
    sizes.require("eq", channels, filters.shape[-2], "it has groups")
    lengths, none = window.lengths(shape.sizes()), [0] * len(kernel)
    pairs = window.padding(lengths, kernel)
    # The rows that no window reaches, at the end.
    unreached = [max(stride - 1, 0) for stride in window.strides]
    settings = window.strides, none, window.dilations, True, unreached, 1
    whole = window.channels_first(x).op("convolution", _outputs_first(filters), None, *settings)
    for axis, (length, (before, after)) in enumerate(zip(lengths, pairs, strict=True), 2):
        spare = whole.shape[axis] - before - length - after
        sizes.require("ge", sizes.lesser(spare, window.strides[axis - 2] - 1 - spare), 0, "its sizes do not fit")
        whole = whole.narrow(axis, before, length)
    return window.restored(whole)


@lowers("MaxPool MaxPool3D AvgPool AvgPool3D")
def _pool(call: Call, x: Array) -> Array:
    window = _Window(call)
    kernel, kind = window.spatial("ksize"), "max" if call.node.op.startswith("Max") else "mean"
    before, after = zip(*window.padding(window.lengths(x.shape), kernel), strict=True)
    pooled = window.channels_first(x).op(
        "npu::pool", kind, kernel, window.strides, before, after, window.dilations, False
    )
    return window.restored(pooled)


@lowers("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(call: Call, x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Array:
    """Keras 2 makes a layer norm of the form for training."""
    axis = x.rank - 1 if call["data_format"].endswith("C") else 1
    shape = [-1] + [1] * (x.rank - 1 - axis)
    x = x.to(scale.dtype)
    if call["is_training"]:
        variance = x.op("var_mean.correction", [each for each in range(x.rank) if each != axis], 0)
        mean = variance.result(1)
    factor = scale * (variance + call["epsilon"]).op("rsqrt")
    normalised: Array = (x - mean.reshape(shape)) * factor.reshape(shape)
    return normalised + offset.reshape(shape)


def _resized(call: Call, x: Array, axis: int, length: int) -> Array:
    """Places are found in float32, as TensorFlow finds them, so that each falls on the same side of an edge."""
    size, half = sizes.fixed(x.shape[axis]), np.float32(0.5 * call["half_pixel_centers"])
    ends = int(call["align_corners"] and length > 1)
    places = (np.arange(length, dtype=np.float32) + half) * (np.float32(size - ends) / np.float32(length - ends))

    def taken(whole: np.ndarray[tuple[int], np.dtype[np.floating]]) -> Array:
        indices = Known(np.clip(whole, 0, size - 1).astype(np.int64), tf.int64)
        return x.op("index_select", axis, call.builder.array(indices))

    if call.node.op == "ResizeNearestNeighbor":
        return taken(np.floor(places.astype(np.float64) + 0.5 * call["align_corners"]))
    places = places - half
    shares = Known((places - np.floor(places)).reshape([-1] + [1] * (3 - axis)), tf.float32)
    low = taken(np.floor(places))
    return low + (taken(np.ceil(places)) - low) * call.builder.array(shares)


@lowers("ResizeBilinear ResizeNearestNeighbor")
def _resize(call: Call, x: Array, size: Array) -> Array:
    height, width = size.integers()
    supports(height > 0 and width > 0, "its result is empty")
    return _resized(call, _resized(call, x.to(call.node.types[0][0]), 2, width), 1, height)
