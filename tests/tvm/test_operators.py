"""Every converter, against TVM's own code for the operator."""

import numpy as np
import pytest
from tvm import relax
from tvm.relax import const, op

import torch_npu.tvm
from torch_npu.tvm.graph.expressions import bindings, op_name
from torch_npu.tvm.graph.operators import CONVERTERS

RANDOM = np.random.RandomState(0)
IMAGE = RANDOM.randn(2, 4, 7, 6).astype("float32")
INTEGERS = RANDOM.randint(-9, 10, (2, 4, 7, 6)).astype("int32")
nn = op.nn


def weight(*shape):
    return const(RANDOM.randn(*shape).astype("float32"))


def elementwise(x, n):
    unit, positive, other, divisor = (
        op.tanh(x) * const(0.9),
        op.abs(x) + const(1.0),
        weight(6),
        const([3, -2] * 3, "int32"),
    )
    halves = op.astype(n, "float32") * const(0.5)
    yield from (f(x) for f in (op.asinh, op.atan, op.ceil, op.cos, op.cosh, op.erf, op.exp, op.floor, op.negative))
    yield from (f(x) for f in (op.sigmoid, op.sign, op.sin, op.sinh, op.square, op.trunc, nn.gelu, nn.gelu_tanh))
    yield from (nn.relu(x), nn.silu(x), nn.leakyrelu(x, 0.2), op.clip(x, -0.5, 1.0), op.round(halves))
    yield from (f(unit) for f in (op.acos, op.asin, op.atanh, op.tan))
    yield from (f(positive) for f in (op.acosh, op.log, op.rsqrt, op.sqrt))
    yield from (f(x, other) for f in (op.subtract, op.divide, op.maximum, op.minimum, op.atan2))
    yield from (op.power(positive, other), op.power(x, const(2.0)), op.isnan(op.sqrt(x)), op.isinf(x / halves))
    yield from (f(n, divisor) for f in (op.divide, op.floor_divide, op.floor_mod, op.bitwise_and, op.bitwise_or))
    yield from (f(n, divisor) for f in (op.equal, op.not_equal, op.less, op.less_equal, op.greater, op.greater_equal))
    yield from (f(x > other, n > divisor) for f in (op.logical_and, op.logical_or, op.logical_xor))
    yield from (
        op.bitwise_xor(n, divisor),
        op.bitwise_not(n),
        op.logical_not(x > other),
        op.where(n > divisor, x, other),
    )
    yield from (f(op.astype(n, "float32"), const(0.1)) for f in (op.floor_divide, op.floor_mod))
    yield op.clip(x, 1.0, -1.0)
    yield from (op.astype(x * const(3.0), "int8"), op.astype(n, "bool"), op.astype(n, "int64"))


def quantization(x, n):
    scales, zeros = const([0.5, 0.03, 0.25, 0.1], "float32"), const([1, -3, 0, 7], "int8")
    codes = op.astype(n, "int8")
    yield op.quantize(op.astype(n, "float32"), const(2.0), const(3, "int8"))
    yield op.quantize(x, const(0.01), const(100, "uint8"), out_dtype="uint8")
    yield op.quantize(x, scales, zeros, axis=1)
    yield op.quantize(x, scales, const(2, "int8"), axis=1)
    yield op.dequantize(codes, const(0.3), const(-2, "int8"))
    yield op.dequantize(codes, scales, zeros, axis=1)
    yield op.dequantize(codes, const(0.3), zeros, axis=1)
    yield op.dequantize(n, scales, const(0, "int32"), axis=-3)
    yield op.matmul(codes, const(RANDOM.randint(-128, 128, (6, 5)).astype("int8")), out_dtype="int32")


def windows(x, n):
    line, volume = op.reshape(x, [2, 4, 42]), op.reshape(x, [1, 2, 4, 7, 6])
    yield from (op.matmul(x, weight(6)), op.matmul(x, weight(4, 6, 3)), op.matmul(weight(7), x))
    yield nn.conv1d(line, weight(3, 4, 5), strides=2, padding=(1, 2))
    yield nn.conv2d(x, weight(6, 2, 3, 2), strides=(2, 1), padding=(0, 1, 2, 0), dilation=(1, 2), groups=2)
    yield nn.conv2d(x, weight(3, 3, 6, 5), padding=1, data_layout="NHWC", kernel_layout="HWIO")
    yield nn.conv3d(volume, weight(3, 2, 2, 3, 3), padding=1)
    yield nn.conv1d_transpose(line, weight(4, 3, 3), strides=2, padding=1, output_padding=1)
    yield nn.conv2d_transpose(x, weight(4, 3, 3, 2), strides=2, padding=(1, 0), output_padding=(0, 1))
    yield nn.conv3d_transpose(volume, weight(2, 3, 2, 2, 2), strides=2)
    yield from (nn.max_pool1d(line, 3, 2, 1), nn.avg_pool1d(line, 3, 2, 1), nn.max_pool3d(volume, 2, 2))
    yield from (nn.avg_pool3d(volume, 2, 1), nn.max_pool2d(x, 2, 1, (0, 1, 1, 0), dilation=2, layout="NHWC"))
    for ceil_mode in (False, True):
        yield nn.max_pool2d(x, 3, 2, 1, ceil_mode=ceil_mode)
        yield from (nn.avg_pool2d(x, 3, 2, 1, ceil_mode=ceil_mode, count_include_pad=both) for both in (False, True))
    yield from (nn.adaptive_avg_pool2d(x, (3, 4)), nn.adaptive_avg_pool2d(x, 1, layout="NHWC"))
    for coordinates in ("half_pixel", "align_corners", "asymmetric"):
        yield op.image.resize2d(x, (10, 4), coordinate_transformation_mode=coordinates)
    nearest = {"method": "nearest_neighbor", "coordinate_transformation_mode": "asymmetric", "rounding_method": "floor"}
    yield from (op.image.resize2d(x, size, **nearest) for size in ((14, 12), (10, 4)))
    strip = op.reshape(op.strided_slice(line, [2], [0], [22]), [2, 4, 1, 22])
    yield from (op.image.resize2d(strip, size, **nearest) for size in ((3, 94), (1, 22 * 41)))


def reductions(x, n):
    for reduce in (op.sum, op.mean, op.max, op.min, op.variance):
        yield from (reduce(x), reduce(x, [1, -1], keepdims=True))
    yield from (op.sum(n, 2), op.argmax(n, 1), op.argmin(n, -1, keepdims=True), op.argmax(x), op.cumsum(n, 2))
    yield from (nn.softmax(x, 1), nn.log_softmax(x), nn.rms_norm(x, weight(6)))
    yield nn.layer_norm(x, weight(7, 6), weight(7, 6), [2, 3])
    yield nn.layer_norm(x, weight(6), weight(6), [-1], center=False, scale=False)
    yield nn.group_norm(x, weight(4), weight(4), 2, 1, [2, 3])
    statistics = weight(4), weight(4), weight(4), op.exp(weight(4))
    yield from (nn.batch_norm(x, *statistics, 1, center=both, scale=both, training=False)[0] for both in (True, False))
    key, value = weight(2, 5, 7, 6), weight(2, 5, 7, 6)
    yield from (nn.attention(x, key, value), nn.attention(x, key, value, weight(2, 7, 4, 5)))
    yield from (nn.attention(x, key, value, causal_mask="TopLeft"), nn.attention(x, x, x, causal_mask="BottomRight"))


def movement(x, n):
    positions = const([[3, 0], [1, 1]], "int64")
    yield from (op.flatten(x), op.squeeze(op.expand_dims(x, [0, 3])), nn.batch_flatten(x), op.permute_dims(x))
    yield from (op.broadcast_to(x, [3, 2, 4, 7, 6]), op.concat([x, x * x], 2), op.stack([x, x * x], -1))
    yield from (op.zeros_like(x), op.ones_like(n), op.full_like(x, const(2)), op.full([2, 3], const(1.5)))
    yield from (x + op.zeros([6], "float32"), op.ones([2], "int64"), op.arange(2, 11, 3), op.arange(0.5, 2.0, 0.25))
    yield from (
        op.strided_slice(x, [1, -1], [1, -5], [99, -1], [2, 1]),
        op.split(x, [2, 3], 2)[2],
        op.split(x, 3, -1)[1],
    )
    yield from (op.take(x, positions, 1), op.take(weight(4, 5), positions, 0), op.take(x, relax.prim_value(2), 2))
    yield op.take(op.shape_to_tensor(op.shape_of(x)), positions, 0)
    yield from (op.take(weight(5, 3), n, 0, mode=mode) for mode in ("clip", "wrap"))
    yield from (
        op.gather_elements(x, op.floor_mod(n, const(7)), 2),
        op.index_tensor(x, [const([1, 0], "int64"), positions]),
    )
    yield from (op.tril(x, 1), op.triu(x, -2), op.tile(x, [2, 1]), nn.pad(x, [0, 0, 1, 0, 0, 2, 3, 1], pad_value=1.5))


FAMILIES = [elementwise, quantization, windows, reductions, movement]


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_give_what_tvm_gives(family, module_of, agrees_with_tvm):
    module = module_of(lambda x, n: tuple(family(x, n)), IMAGE, INTEGERS)
    report = torch_npu.tvm.analyze(module, takes_all=True)
    assert report.rejections == []
    agrees_with_tvm(report, module, (IMAGE, INTEGERS))


def test_heads_may_share_their_keys(module_of, compiled):
    """TVM's own code gets this wrong for a batch, so it is given the keys once for each head."""
    key = weight(2, 5, 1, 6)
    repeated = const(key.value.numpy().repeat(7, 2))
    ours = compiled(torch_npu.tvm.offload(module_of(lambda x: nn.attention(x, key, key), IMAGE)))
    theirs = compiled(module_of(lambda x: nn.attention(x, repeated, repeated), IMAGE))
    np.testing.assert_allclose(ours(IMAGE), theirs(IMAGE), 1e-4, 1e-5)


def test_every_converter_is_tested(module_of):
    module = module_of(lambda x, n: tuple(y for family in FAMILIES for y in family(x, n)), IMAGE, INTEGERS)
    assert set(CONVERTERS) - {op_name(binding.value) for binding in bindings(module["main"])} == set()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda x: op.sort(x), "no converter"),
        (lambda x: op.concat([x, weight(0, 4, 7, 6)]), "empty tensor"),
        (lambda x: op.astype(x, "uint16"), "no type uint16"),
        (lambda x: nn.pad(x, [0, 0, 0, 0, 1, 1, 1, 1], "reflect"), "mode is reflect"),
        (lambda x: op.strided_slice(x, [1], [3], [0], [-1]), "step"),
        (lambda x: nn.layer_norm(x, weight(4), weight(4), [1]), "last axes"),
        (lambda x: nn.attention(x, x, x, window_size=2), "sliding window"),
        (lambda x: nn.attention(x, *[weight(2, 5, 7, 6)] * 2, causal_mask="BottomRight"), "bottom right"),
        (lambda x: nn.conv2d(x, weight(4, 4, 1, 1), out_layout="NCHW2c"), "blocked layout, NCHW2c"),
        (lambda x: op.image.resize2d(x, (9, 9), method="cubic"), "cubic"),
        (lambda x: nn.attention(x, x, x, causal_mask="Top"), "causal mask is Top"),
        (lambda x: nn.avg_pool2d(x, 2, 1, 2), "nothing but padding"),
        (lambda x: nn.max_pool2d(x, 2, 1, 2, dilation=8), "nothing but padding"),
        (lambda x: op.arange(0.5, 5.5, 1.5, "int32"), "counts in floats"),
        (lambda x: op.dequantize(const([2**30]), const(0.5), const(2**30 + 1)), "have a zero point"),
        (lambda x: op.cumsum(x, 1, exclusive=True), "exclusive"),
        (lambda x: op.take(x, const([9], "int64"), 1, mode="nan"), "mode is nan"),
    ],
)
def test_a_form_that_the_npu_lacks_has_its_reason(body, reason, module_of):
    report = torch_npu.tvm.analyze(module_of(body, IMAGE), takes_all=True)
    assert report.regions == []
    assert [reason in rejection.reason for rejection in report.rejections] == [True]
    assert reason in str(report)
