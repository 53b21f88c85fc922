"""Each lowering against TensorFlow's own kernel."""

import numpy as np
import pytest
import tensorflow as tf

import torch_npu
from torch_npu._source import Source
from torch_npu.tensorflow import graph, operators

raw = tf.raw_ops
generator = np.random.default_rng(0)


def floats(*shape, dtype=tf.float32):
    return tf.constant(generator.normal(size=shape), dtype)


def integers(*shape, low=-9, high=10, dtype=tf.int32):
    return tf.constant(generator.integers(low, high, shape), dtype)


SPECIAL = tf.constant([-np.inf, -7.5, -2.5, -1, -0.5, -0.0, 0, 0.3, 0.5, 1, 1.5, 6.5, np.inf, np.nan])
FINITE = tf.constant([-7.5, -2.5, -1, -0.3, 0, 0.3, 1, 1.5, 2, 6.5])
DIVISORS = tf.constant([-4, -3, -1, 1, 2, 5])
IMAGE, VOLUME, BOX = floats(2, 9, 8, 4), floats(1, 5, 6, 5, 2), floats(3, 4, 5)

UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Erfinv Exp Expm1 Floor Inv IsFinite IsInf IsNan Log"
)
UNARY += " Log1p Neg OnesLike Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh ZerosLike"
ACTIVATIONS = "Elu LeakyRelu Relu Relu6 Selu Softplus Softsign"
COMPARISONS = "Add AddV2 Equal Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual SquaredDifference Sub"
DIVISIONS = "Div FloorDiv FloorMod Mod TruncateDiv TruncateMod"


def each(names, *argument_names, **settings):
    def run(*inputs):
        return [
            getattr(raw, name)(**dict(zip(argument_names, inputs, strict=True)), **settings) for name in names.split()
        ]

    return run


def convolutions(x, filters):
    settings = [
        (1, "SAME", 1),
        (2, "SAME", 1),
        ((3, 2), "VALID", 1),
        (1, "SAME", 2),
        (1, [[0, 0], [2, 0], [1, 3], [0, 0]], 1),
    ]
    return [tf.nn.conv2d(x, filters, stride, padding, dilations=dilation) for stride, padding, dilation in settings]


def transposed_convolutions(x, filters):
    settings = [(1, "SAME", 9, 8), (2, "SAME", 18, 16), (2, "SAME", 17, 15), (2, "VALID", 20, 16), (4, "SAME", 36, 30)]
    return [tf.nn.conv2d_transpose(x, filters, [2, *size, 3], stride, padding) for stride, padding, *size in settings]


def resizes(x):
    return [
        resize(images=x, size=size, align_corners=corners, half_pixel_centers=centres)
        for resize in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
        for size in ([18, 16], [5, 13], [1, 3])
        for corners, centres in ((False, False), (True, False), (False, True))
    ]


def scans(x):
    flags = [(False, False), (True, False), (False, True), (True, True)]
    return [scan(x, 1, *each) for scan in (tf.cumsum, tf.math.cumprod) for each in flags]


def batch_norms(x, scale, offset):
    given = {"x": x, "scale": scale, "offset": offset, "mean": offset / 2, "variance": scale * scale}
    found = [
        op(**given, is_training=False)[0] for op in (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
    ]
    return found, raw.FusedBatchNormV3(**given | {"mean": [], "variance": []})[0]


def arrays(x):
    rows, sums = tf.TensorArray(tf.float32, 3).unstack(x), tf.TensorArray(tf.float32, 3)
    total = tf.zeros_like(x[0])
    for index in tf.range(rows.size()):
        total += rows.read(index)
        sums = sums.write(index, total)
    return sums.stack(), raw.TensorListLength(input_handle=raw.TensorListFromTensor(tensor=x, element_shape=-1))


TABLE = tf.Variable(floats(7, 3))
CASES = {
    "unary": (each(UNARY, "x"), SPECIAL),
    "lgamma": (each("Lgamma", "x"), tf.abs(FINITE) + 0.1),
    "activations": (each(ACTIVATIONS, "features"), FINITE),
    "unary integers": (each("Abs Invert Neg Sign Square", "x"), DIVISORS),
    "binary": (each(f"{COMPARISONS} Atan2 DivNoNan MulNoNan Pow RealDiv", "x", "y"), FINITE[:, None], FINITE),
    "binary integers": (each(f"{COMPARISONS} BitwiseAnd BitwiseOr BitwiseXor", "x", "y"), integers(5, 1), DIVISORS),
    "divisions": (each(DIVISIONS, "x", "y"), FINITE[:, None], tf.constant([-2, -0.5, 0.1, 3])),
    "divisions of integers": (each(DIVISIONS, "x", "y"), integers(20, 1), DIVISORS),
    "extremes of NaN": (lambda x: [tf.maximum(x, 0), tf.minimum(0.0, x), tf.reduce_max(x)], SPECIAL),
    "logic": (lambda a, b: [a & b, a | b, ~a, tf.reduce_all(a, 0), tf.reduce_any(a)], BOX > 0, BOX < 1),
    "choices": (lambda c, x: [tf.where(c, x, 2.0), raw.Select(condition=c[:, 0, 0], x=x, y=-x)], BOX > 0, BOX),
    "sums": (lambda x: [tf.add_n([x, x, x]), raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.2)], BOX),
    "biases": (lambda x: [tf.nn.bias_add(x, x[0, 0]), tf.nn.bias_add(x, x[0, :, 0], "NCHW")], BOX),
    "casts": (lambda x: [tf.cast(x, name) for name in ("int32", "bool", "float16", "bfloat16", "float64")], FINITE),
    "reductions": (each("Sum Mean Max Min Prod", "input", axis=[0, -1]), BOX),
    "kept axes": (each("Sum Mean Max Min Prod", "input", axis=1, keep_dims=True), BOX),
    "no axes": (each("Sum Mean Max Min Prod", "input", axis=np.zeros(0, np.int32)), BOX),
    "integer reductions": (each("Sum Max Min Prod", "input", axis=1), integers(3, 4)),
    "positions": (lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), *tf.math.top_k(x, 4)], integers(6, 9, low=7)),
    "positions among NaNs": (
        lambda x: [tf.argmax(x, 1), tf.argmin(x, 1), tf.argmax(x, 0)],
        tf.constant([[1, np.nan, 3, 2], [np.nan, 1, 5, 0], [np.nan] * 4]),
    ),
    "scans": (scans, BOX),
    "softmax": (each("Softmax LogSoftmax", "logits"), BOX),
    "sizes": (lambda x: [tf.shape(x), *tf.shape_n([x, x[0]], tf.int64), tf.size(x), tf.rank(x)], BOX),
    "raw sizes": (lambda x: [raw.Rank(input=x), raw.Size(input=x), *raw.ShapeN(input=[x, x])], BOX),
    "views": (lambda x: [tf.reshape(x, [-1, tf.shape(x)[2]]), tf.transpose(x), tf.expand_dims(x, -1)], BOX),
    "squeezes": (
        lambda x: [tf.squeeze(x), tf.squeeze(x, [-2]), tf.ensure_shape(x, [1, None, 1, 2])],
        floats(1, 3, 1, 2),
    ),
    "growing": (lambda x: [tf.tile(x, [2, 1, 3]), tf.broadcast_to(x, [2, 3, 4, 5]), tf.fill([2, 3], x[0, 0, 0])], BOX),
    "joins": (lambda x: [tf.concat([x, x[:, :0], -x], -2), tf.stack([x, -x], -1), tf.reverse(x, [0, 2])], BOX),
    "splits": (lambda x: [tf.split(x, 2, 1), tf.split(x, [1, -1, 2], -1), tf.unstack(x, 4, 1)], BOX),
    "slices": (
        lambda x: [x[1], x[..., -2], x[None, 1:, ..., None, ::2], x[:, 9:], tf.slice(x, [1, 0, 2], [2, -1, 1])],
        BOX,
    ),
    "backward slices": (lambda x: [x[::-1], x[:, 2::-2], x[..., -1:-9:-2], x[..., 9:1:-1], x[:, -3:2:-1]], BOX),
    "pads": (
        lambda x: [tf.pad(x, [[1, 0], [0, 2], [3, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
        BOX,
    ),
    "image pads": (lambda x: tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], constant_values=-3), IMAGE),
    "ranges": (lambda n: [tf.range(n), tf.range(n, -2, -2), tf.range(tf.shape(tf.zeros([n]))[0])], tf.constant(5)),
    "gathers": (
        lambda x, i: [tf.gather(x, i), tf.gather(x, i, axis=2), tf.gather(x, i[0, 0], axis=1)],
        BOX,
        integers(3, 2, low=0, high=3),
    ),
    "batched gathers": (
        lambda x, i: [tf.gather(x, i, axis=axis, batch_dims=1) for axis in (1, 2)],
        BOX,
        integers(3, 2, 2, low=0, high=4),
    ),
    "lookups": (
        lambda i: [tf.nn.embedding_lookup(TABLE, i), tf.gather_nd(TABLE * 2, i)],
        integers(4, 2, low=0, high=3),
    ),
    "one-hot": (lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, axis=1)], integers(3, 4, low=-1, high=5)),
    "bands": (lambda x: [tf.linalg.band_part(x, *each) for each in ((-1, 0), (0, -1), (1, 2))], BOX),
    "shuffles": (lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, 1:], 2)], IMAGE),
    "blocks": (
        lambda x: [y := tf.space_to_batch(x, [2, 3], [[1, 0], [2, 2]]), tf.batch_to_space(y, [3, 2], [[0, 1], [2, 0]])],
        IMAGE,
    ),
    "products": (
        lambda a, b: [a[0] @ b, a @ b, tf.matmul(a[0], a[1], True), tf.matmul(a, a, adjoint_b=True)],
        BOX,
        floats(5, 2),
    ),
    "old products": (
        lambda a: [raw.BatchMatMul(x=a, y=a, adj_x=True), raw.BatchMatMulV3(x=a, y=a, adj_y=True, Tout=a.dtype)],
        BOX,
    ),
    "einsum": (
        lambda a: [tf.einsum("bik,bjk->bij", a, a), tf.einsum("...k,jk->j...", a, a[0]), tf.einsum("ijk->k", a)],
        BOX,
    ),
    "convolutions": (convolutions, IMAGE, floats(3, 2, 4, 5)),
    "grouped": (lambda x, filters: tf.nn.conv2d(x, filters, 2, "SAME"), IMAGE, floats(3, 3, 2, 6)),
    "depthwise": (
        lambda x, filters: tf.nn.depthwise_conv2d(x, filters, [1, 2, 2, 1], "SAME"),
        IMAGE,
        floats(3, 3, 4, 2),
    ),
    "volumes": (
        lambda x, w: [
            y := tf.nn.conv3d(x, w, [1, 2, 1, 2, 1], "SAME"),
            tf.nn.conv3d_transpose(y, w, x.shape, [2, 1, 2], "SAME"),
        ],
        VOLUME,
        floats(2, 3, 3, 2, 4),
    ),
    "transposed": (transposed_convolutions, IMAGE, floats(3, 2, 3, 4)),
    "pools": (
        lambda x: [pool(x, 3, 2, pad) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d) for pad in ("SAME", "VALID")],
        IMAGE,
    ),
    "pools of volumes": (lambda x: [pool(x, 2, 2, "SAME") for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)], VOLUME),
    "batch norms": (batch_norms, IMAGE, floats(4), floats(4)),
    "resizes": (resizes, IMAGE),
    "identities": (
        lambda x: [tf.stop_gradient(x), raw.Snapshot(input=x), raw.PreventGradient(input=x), tf.identity_n([x])],
        BOX,
    ),
    "arrays": (tf.function(arrays), BOX),
    "branches": (
        lambda x, i: [tf.cond(i > 0, lambda: -x, lambda: x), tf.switch_case(i, [lambda: x, lambda: x * x])],
        BOX,
        tf.constant(7),
    ),
    "branches with variables": (
        lambda i: [
            tf.cond(i > 0, lambda: -TABLE, lambda: TABLE[0]),
            tf.switch_case(i, [lambda: TABLE * 2, lambda: -TABLE]),
        ],
        tf.constant(0),
    ),
    "a loop with a variable": (
        lambda x: tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * TABLE), (tf.constant(0), x)),
        floats(7, 3),
    ),
    "assertions": (lambda x: [tf.debugging.assert_less(x, 100.0), x + 1][1], BOX),
    "empty": (lambda x: [x * 2, tf.reduce_sum(x, 0), x @ tf.ones([3, 2])], floats(0, 3)),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_ops_agree_with_tensorflow(parity, case):
    function, *inputs = case
    parity(tf.function(function, autograph=False), *inputs)


def test_every_lowering_has_a_case():
    graphs = (tf.function(case[0], autograph=False).get_concrete_function(*case[1:]).graph for case in CASES.values())
    tried = {node.op for each in graphs for node in graph.flatten(each, Source()).all_nodes()}
    assert sorted(operators.TABLE.keys() - tried) == []


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float16, 4e-3), (tf.bfloat16, 3e-2), (tf.float64, 1e-12)])
def test_other_floats_keep_their_type(parity, dtype, tolerance):
    parity(
        lambda a, b: tf.nn.softmax(tf.tanh(a @ b) * 0.5 + 1),
        floats(4, 8, dtype=dtype),
        floats(8, 3, dtype=dtype),
        tolerance=tolerance,
    )


@pytest.mark.parametrize(
    ("function", "is_gelu"),
    [
        (lambda x, y: tf.nn.gelu(x), True),
        (lambda x, y: 0.5 * y * tf.math.erfc(-x * 0.5**0.5), False),
        (lambda x, y: 0.5 * x * tf.math.erfc(-x * 0.7), False),
        (lambda x, y: 0.5 * x * tf.math.erfc(x * 0.5**0.5), False),
    ],
)
def test_only_gelu_itself_does_without_erfc(parity, function, is_gelu):
    with torch_npu.profile() as profile:
        parity(tf.function(function, autograph=False), FINITE, -FINITE)
    assert any("erfc" in row.instruction for row in profile.rows) != is_gelu


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(
    "gather",
    [tf.gather, lambda x, i: tf.gather_nd(x, i[:, None]), lambda x, i: tf.gather(x[None], i[None], batch_dims=1)],
)
def test_an_index_that_tensorflow_refuses_is_refused(gather, index):
    with pytest.raises(IndexError, match="out of range"):
        torch_npu.tensorflow.compile(gather)(BOX, tf.constant([0, index]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + tf.ones([2]),
        lambda x: tf.slice(x, [1], [9]),
        lambda x: x[5],
        lambda x: tf.split(x, 2),
        lambda x: tf.ensure_shape(x, [4]),
        lambda x: tf.math.top_k(x, 4),
        lambda x: tf.pad(x, [[3, 0]], "REFLECT"),
        lambda x: [tf.debugging.assert_negative(x), x][1],
    ],
)
def test_bad_inputs_get_tensorflows_own_error(function):
    traced = tf.function(function, input_signature=[tf.TensorSpec([None])], autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError):
        torch_npu.tensorflow.compile(traced)(tf.ones([3]))


ROW, ROWS = floats(3), floats(2, 3)
NOT_BROADCAST = {
    "a sum": (lambda a, b: tf.add_n([a, b]), ROWS[:1], ROWS),
    "a bias": (tf.nn.bias_add, ROWS, ROW[:1]),
    "a choice": (lambda a, b: raw.Select(condition=a > 0, x=b, y=b), ROWS[:1], ROWS),
    "bounds": (lambda a, b: raw.ClipByValue(t=a, clip_value_min=b, clip_value_max=b), ROW, ROWS),
    "a label": (lambda a, b: tf.einsum("...j,...j->...", a, b), ROWS[:, :1], ROWS),
    "a batch of matrices": (lambda a, b: raw.BatchMatMul(x=a, y=b), floats(1, 2, 2), floats(3, 2, 2)),
    "a vector for a matrix": (lambda a, b: raw.BatchMatMulV2(x=a, y=b), ROWS, ROW),
    "a batch of indices": (lambda x, i: tf.gather(x, i, axis=2, batch_dims=2), floats(2, 3, 2), [[[0]] * 2] * 3),
    "channels": (lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"), floats(1, 3, 3, 2), floats(1, 1, 4, 1)),
    "an empty vector": (lambda a, b: tf.concat([a, b], 0), ROW[:0], ROWS),
    "counts": (tf.tile, ROW, [2, 2]),
    "a filling": (tf.fill, [2, 3], ROW),
    "paddings": (tf.pad, ROWS, [[1, 1]]),
    "a slice": (tf.slice, ROWS, [1], [1]),
    "a negative size": (tf.broadcast_to, ROWS, [-1, 3]),
    "a negative piece": (lambda x, lengths: tf.split(x, lengths, num=2), ROW, [5, -2]),
    "a negative k": (tf.math.top_k, ROWS, -1),
    "an axis twice": (tf.reduce_sum, ROWS, [0, 0]),
    "a wide band": (tf.linalg.band_part, ROWS, 9, 0),
}


@pytest.mark.parametrize("case", NOT_BROADCAST.values(), ids=NOT_BROADCAST)
def test_shapes_that_only_aten_would_take_are_refused(case):
    inputs = [tf.convert_to_tensor(each) for each in case[1:]]
    signature = [tf.TensorSpec(None, each.dtype) for each in inputs]
    traced = tf.function(lambda *given: case[0](*given), input_signature=signature, autograph=False)
    for function in (traced, torch_npu.tensorflow.compile(traced)):
        with pytest.raises(tf.errors.InvalidArgumentError):
            function(*inputs)
