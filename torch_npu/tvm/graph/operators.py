"""Each Relax operator that the NPU takes, as calls of the Module. A form that it lacks raises Refusal."""

import math
from collections.abc import Callable
from typing import Any

import torch
from tvm import relax, tirx

from torch_npu._C import compiler as native
from torch_npu.tvm.graph.expressions import Expr, are_equal, dtype_of, op_name, scalar_of, shape_of
from torch_npu.tvm.graph.recorder import Recorder

Converter = Callable[[Recorder, relax.Call], native.Ref]
CONVERTERS: dict[str, Converter] = {}

_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh bitwise_not ceil cos cosh erf exp floor isinf
    isnan log logical_and logical_not logical_or logical_xor matmul maximum minimum round rsqrt sigmoid sign sin sinh
    sqrt tan tanh trunc nn.gelu nn.relu nn.silu"""
_SAME_OPERANDS = {name: name.removeprefix("nn.") for name in _SAME_NAME.split()} | {
    "add": "add.Tensor",
    "bitwise_and": "bitwise_and.Tensor",
    "bitwise_or": "bitwise_or.Tensor",
    "bitwise_xor": "bitwise_xor.Tensor",
    "equal": "eq.Tensor",
    "greater": "gt.Tensor",
    "greater_equal": "ge.Tensor",
    "less": "lt.Tensor",
    "less_equal": "le.Tensor",
    "multiply": "mul.Tensor",
    "negative": "neg",
    "not_equal": "ne.Tensor",
    "power": "pow.Tensor_Tensor",
    "subtract": "sub.Tensor",
    "where": "where.self",
}


def convert(recorder: Recorder, call: relax.Call) -> native.Ref:
    if op_name(call) not in CONVERTERS:
        raise native.Refusal("the NPU has no converter for this operator")
    return CONVERTERS[op_name(call)](recorder, call)


def _converts(*names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise native.Refusal(reason)


def _integers(values: Any) -> list[int]:
    return [int(value) for value in values]


def _as_result_type(r: Recorder, value: Expr, call: relax.Call) -> Any:
    return r[value] if dtype_of(value) == dtype_of(call) else r.call("_to_copy", r[value], dtype=dtype_of(call))


# Elementwise.


@_converts(*_SAME_OPERANDS)
def _same_operands(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call(_SAME_OPERANDS[op_name(call)], *(r[operand] for operand in call.args))


@_converts("power")
def _power(r: Recorder, call: relax.Call) -> native.Ref:
    base, exponent = call.args
    if scalar_of(exponent) is not None and exponent.ty.ndim <= base.ty.ndim:
        return r.call("pow.Tensor_Scalar", r[base], scalar_of(exponent))
    return _same_operands(r, call)


@_converts("divide")
def _divide(r: Recorder, call: relax.Call) -> native.Ref:
    rounding = None if dtype_of(call).is_floating_point else "trunc"
    return r.call("div.Tensor_mode", r[call.args[0]], r[call.args[1]], rounding)


@_converts("floor_divide", "floor_mod")
def _floor_division(r: Recorder, call: relax.Call) -> native.Ref:
    a, b, wants_quotient = r[call.args[0]], r[call.args[1]], op_name(call) == "floor_divide"
    if not dtype_of(call).is_floating_point:
        return r.call("floor_divide" if wants_quotient else "remainder.Tensor", a, b)
    # TVM rounds the quotient before it takes the floor, so 1 // 0.1 is 10. In PyTorch it is 9.
    quotient = r.call("floor", r.call("div.Tensor_mode", a, b, None))
    return quotient if wants_quotient else r.call("sub.Tensor", a, r.call("mul.Tensor", quotient, b))


@_converts("clip")
def _clip(r: Recorder, call: relax.Call) -> native.Ref:
    x, least, most = (r[operand] for operand in call.args)
    if isinstance(least, int | float) and isinstance(most, int | float) and least <= most:
        return r.call("clamp", x, least, most)
    # Where the bounds cross, TVM gives the lower one, and clamp the upper.
    return r.call("clamp", r.call("clamp", x, None, most), least, None)


@_converts("square")
def _square(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("mul.Tensor", r[call.args[0]], r[call.args[0]])


@_converts("nn.gelu_tanh")
def _gelu_tanh(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("gelu", r[call.args[0]], "tanh")


@_converts("nn.leakyrelu")
def _leaky_relu(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("leaky_relu", r[call.args[0]], float(call.attrs.alpha))


@_converts("astype")
def _astype(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("_to_copy", r[call.args[0]], dtype=dtype_of(call))


@_converts("quantize", "dequantize")
def _quantization(r: Recorder, call: relax.Call) -> native.Ref:
    x, scale, zero = call.args
    _require(dtype_of(scale) == torch.float32, "its scale is not float32")

    def parameter(value: Expr, other: Expr) -> Any:
        if scalar_of(value) is not None and scalar_of(other) is None and other.ty.ndim == 1:
            return r.call("full", r.shape(other), scalar_of(value), dtype=dtype_of(value))
        return r[value]

    operands = r[x], r[scale], None if scalar_of(zero) == 0 else parameter(zero, scale), int(call.attrs.axis), 0
    if op_name(call) == "dequantize":
        _require(dtype_of(call) == torch.float32, "its result is not float32")
        _require(dtype_of(x) != torch.int32 or scalar_of(zero) == 0, "its codes are int32, and have a zero point")
        return r.call("npu::dequantize", *operands, None)
    dtype = dtype_of(call)
    _require(dtype_of(x) == torch.float32 and not dtype.is_floating_point, "it does not round float32 to integers")
    limits = torch.iinfo(dtype)
    return r.call("npu::quantize", *operands, limits.min, limits.max, dtype, must_divide(scalar_of(scale)))


def must_divide(scale: float | None) -> bool:
    """Relax divides by a scale. For a power of two, multiplying by the reciprocal gives the same bits."""
    return scale is None or math.frexp(scale)[0] != 0.5 or scale < 2.0**-126


# Products and windows.


@_converts("matmul")
def _matmul(r: Recorder, call: relax.Call) -> native.Ref:
    a, b = call.args
    if (dtype_of(a), dtype_of(b), dtype_of(call), b.ty.ndim) == (torch.int8, torch.int8, torch.int32, 2):
        rows = r.call("view", r[a], [-1, r.shape(a)[-1]])
        return r.call("view", r.call("_int_mm", rows, r[b]), r.shape(call))
    return r.call("matmul", _as_result_type(r, a, call), _as_result_type(r, b, call))


def _arranged(r: Recorder, x: Any, given: str, wanted: str) -> Any:
    """Both are layouts, such as NHWC."""
    _require(sorted(given) == sorted(wanted), f"it has a blocked layout, {max(given, wanted, key=len)}")
    return x if given == wanted else r.call("permute", x, [given.index(axis) for axis in wanted])


def _spatial_axes(call: relax.Call) -> str:
    return "DHW"[-int(next(letter for letter in op_name(call) if letter.isdigit())) :]


@_converts(*(f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")))
def _convolution(r: Recorder, call: relax.Call) -> native.Ref:
    attrs, axes, is_transposed = call.attrs, _spatial_axes(call), op_name(call).endswith("transpose")
    x, weight = (_as_result_type(r, operand, call) for operand in call.args)
    x = _arranged(r, x, str(attrs.data_layout), "NC" + axes)
    weight = _arranged(r, weight, str(attrs.kernel_layout), ("IO" if is_transposed else "OI") + axes)
    before, after = _integers(attrs.padding)[: len(axes)], _integers(attrs.padding)[len(axes) :]
    if before != after:
        _require(not is_transposed, "its padding differs from side to side")
        x = r.call(
            "constant_pad_nd", x, [side for pair in zip(before[::-1], after[::-1], strict=True) for side in pair]
        )
        before = [0] * len(axes)
    extra = _integers(attrs.output_padding) if is_transposed else [0] * len(axes)
    strides, dilation = _integers(attrs.strides), _integers(attrs.dilation)
    y = r.call("convolution", x, weight, None, strides, before, dilation, is_transposed, extra, int(attrs.groups))
    result: native.Ref = _arranged(r, y, "NC" + axes, str(attrs.out_layout))
    return result


@_converts(*(f"nn.{kind}_pool{rank}d" for rank in (1, 2, 3) for kind in ("max", "avg")), "nn.adaptive_avg_pool2d")
def _pool(r: Recorder, call: relax.Call) -> native.Ref:
    attrs, axes = call.attrs, _spatial_axes(call)
    x = _arranged(r, r[call.args[0]], str(attrs.layout), "NC" + axes)
    if "adaptive" in op_name(call):
        y = r.call("_adaptive_avg_pool2d", x, [r.shape(call)[str(attrs.out_layout).index(axis)] for axis in axes])
    else:
        kind = "max" if "max" in op_name(call) else "padded_mean" if attrs.count_include_pad else "mean"
        _require(kind == "max" or dtype_of(call).is_floating_point, "it averages integers")
        padding = _integers(attrs.padding)
        _require(kind == "padded_mean" or _always_meets_input(r, call), "a window may hold nothing but padding")
        window = _integers(attrs.pool_size), _integers(attrs.strides), padding[: len(axes)], padding[len(axes) :]
        y = r.call("npu::pool", x, kind, *window, _integers(attrs.dilation), bool(attrs.ceil_mode))
    result: native.Ref = _arranged(r, y, "NC" + axes, str(attrs.out_layout))
    return result


def _always_meets_input(r: Recorder, pool: relax.Call) -> bool:
    attrs, axes = pool.attrs, _spatial_axes(pool)
    for index, axis in enumerate(axes):
        padding, dilation = max(_integers(attrs.padding)[index :: len(axes)]), int(attrs.dilation[index])
        least, _ = r.sizes.range(shape_of(pool.args[0])[str(attrs.layout).index(axis)])
        if padding > dilation * (int(attrs.pool_size[index]) - 1) or (padding > 0 and dilation > least):
            return False
    return True


@_converts("image.resize2d")
def _resize(r: Recorder, call: relax.Call) -> native.Ref:
    attrs = call.attrs
    method, coordinates = str(attrs.method), str(attrs.coordinate_transformation_mode)
    is_plain = (method, coordinates, str(attrs.rounding_method)) == ("nearest_neighbor", "asymmetric", "floor")
    is_linear = method == "linear" and coordinates in ("half_pixel", "align_corners", "asymmetric")
    _require(is_plain or is_linear, f"it resizes by {method}, with {coordinates} and {attrs.rounding_method}")
    _require(
        str(attrs.layout) in ("NCHW", "NHWC") and dtype_of(call).is_floating_point, "it is not a plain float image"
    )
    x: native.Ref = _as_result_type(r, call.args[0], call)
    for axis in map(str(attrs.layout).index, "HW"):
        given, wanted = shape_of(call.args[0])[axis], shape_of(call)[axis]
        if is_plain and not any(are_equal([given * factor], [wanted]) for factor in (1, 2, 4, 8)):
            x = r.call("index_select", x, axis, _nearest(r, r.number(given), r.number(wanted)))
            continue
        settings = "linear" if is_linear else "nearest", coordinates, "floor", -0.75, False, False, 0.0, 1.0, 0.0
        x = r.call("npu::resize", x, axis, r.shape(call)[axis], None, *settings)
    return x


def _nearest(r: Recorder, given: Any, wanted: Any) -> native.Ref:
    """The source of each point, by TVM's arithmetic. The NPU's own rounds a few the other way."""
    if isinstance(given, int) and isinstance(wanted, int) and wanted % given == 0:
        points = r.call("arange.start_step", 0, wanted, 1, dtype=torch.int64)
        return r.call("floor_divide", points, r.call("full", [], wanted // given, dtype=torch.int64))
    top, bottom, margin = (r.call("full", [], x, dtype=torch.float32) for x in (given, wanted, 1e-5))
    points = r.call("arange.start_step", 0, wanted, 1, dtype=torch.float32)
    places = r.call("add.Tensor", r.call("mul.Tensor", points, r.call("div.Tensor_mode", top, bottom, None)), margin)
    last = r.call("sub.Tensor", top, r.call("full", [], 1, dtype=torch.float32))
    return r.call("_to_copy", r.call("minimum", places, last), dtype=torch.int64)


def attend(r: Recorder, query: Any, key: Any, value: Any, **settings: object) -> native.Ref:
    return r.call("_scaled_dot_product_flash_attention_for_cpu", query, key, value, **settings).result(0)


@_converts("nn.attention", "nn.attention_bias")
def _attention(r: Recorder, call: relax.Call) -> native.Ref:
    attrs, (query, key, _, *bias) = call.attrs, call.args
    _require(attrs.window_size is None, "it has a sliding window")
    _require(attrs.causal_mask in (None, "TopLeft", "BottomRight"), f"its causal mask is {attrs.causal_mask}")
    is_square = are_equal(shape_of(query)[1:2], shape_of(key)[1:2])
    _require(attrs.causal_mask in (None, "TopLeft") or is_square, "its causal mask starts at the bottom right")
    _require(attrs.causal_mask is None or not bias, "it has both a bias and a causal mask")
    by_head = [r.call("permute", r[operand], [0, 2, 1, 3]) for operand in call.args[:3]]
    scale = None if attrs.scale is None else float(attrs.scale)
    y = attend(
        r, *by_head, is_causal=attrs.causal_mask is not None, attn_mask=r[bias[0]] if bias else None, scale=scale
    )
    return r.call("permute", y, [0, 2, 1, 3])


# Reductions and normalisations.


@_converts("sum", "mean", "max", "min", "variance")
def _reduction(r: Recorder, call: relax.Call) -> native.Ref:
    x, name, keeps = call.args[0], op_name(call), bool(call.attrs.keepdims)
    axes = list(range(x.ty.ndim)) if call.attrs.axis is None else _integers(call.attrs.axis)
    _require(axes, "it reduces no axis")
    if name == "sum":
        return r.call("sum.dim_IntList", r[x], axes, keeps, dtype=dtype_of(call))
    if name == "variance":
        return r.call("var.correction", r[x], axes, correction=0, keepdim=keeps)
    return r.call("mean.dim" if name == "mean" else f"a{name}", r[x], axes, keeps)


@_converts("argmax", "argmin")
def _position(r: Recorder, call: relax.Call) -> native.Ref:
    axis = call.attrs.axis
    return r.call(op_name(call), r[call.args[0]], None if axis is None else int(axis), bool(call.attrs.keepdims))


@_converts("cumsum")
def _cumsum(r: Recorder, call: relax.Call) -> native.Ref:
    _require(call.attrs.axis is not None and not call.attrs.exclusive, "it is exclusive, or has no axis")
    return r.call("cumsum", r[call.args[0]], int(call.attrs.axis), dtype=dtype_of(call))


@_converts("nn.softmax", "nn.log_softmax")
def _softmax(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("_" + op_name(call).removeprefix("nn."), r[call.args[0]], int(call.attrs.axis), False)


@_converts("nn.layer_norm", "nn.rms_norm")
def _layer_norm(r: Recorder, call: relax.Call) -> native.Ref:
    x, attrs = call.args[0], call.attrs
    axes = [axis % x.ty.ndim for axis in _integers(attrs.axes)]
    _require(axes == list(range(x.ty.ndim - len(axes), x.ty.ndim)), "it does not normalise the last axes")
    shape = r.shape(x)[-len(axes) :]
    if op_name(call) == "nn.rms_norm":
        return r.call("rms_norm", r[x], shape, r[call.args[1]], float(attrs.epsilon))
    # TVM applies the weight and the bias whatever `scale` and `center` say.
    return r.call("native_layer_norm", r[x], shape, r[call.args[1]], r[call.args[2]], float(attrs.epsilon)).result(0)


@_converts("nn.group_norm")
def _group_norm(r: Recorder, call: relax.Call) -> native.Ref:
    x, attrs = call.args[0], call.attrs
    axes = [axis % x.ty.ndim for axis in _integers([attrs.channel_axis, *attrs.axes])]
    _require(axes == list(range(1, x.ty.ndim)), "its channels are not the second axis")
    batch, channels, *rest = shape_of(x)
    sizes = r.number(batch), r.number(channels), r.number(math.prod(rest)) if rest else 1
    operands = (r[operand] for operand in call.args)
    return r.call("native_group_norm", *operands, *sizes, int(attrs.num_groups), float(attrs.epsilon)).result(0)


# Making and moving elements.


@_converts("reshape", "flatten", "squeeze", "expand_dims", "nn.batch_flatten")
def _reshape(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("view", r[call.args[0]], r.shape(call))


@_converts("broadcast_to")
def _broadcast(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("expand", r[call.args[0]], r.shape(call))


@_converts("permute_dims")
def _permute(r: Recorder, call: relax.Call) -> native.Ref:
    axes = range(call.ty.ndim)[::-1] if call.attrs.axes is None else call.attrs.axes
    return r.call("permute", r[call.args[0]], _integers(axes))


@_converts("zeros", "zeros_like", "ones", "ones_like", "full", "full_like")
def _filled(r: Recorder, call: relax.Call) -> native.Ref:
    if op_name(call).startswith("full"):
        return r.call("expand", _as_result_type(r, call.args[1], call), r.shape(call))
    return r.call("full", r.shape(call), int(op_name(call).startswith("ones")), dtype=dtype_of(call))


@_converts("arange")
def _arange(r: Recorder, call: relax.Call) -> native.Ref:
    has_floats = any(isinstance(operand, tirx.FloatImm) for operand in call.args)
    _require(dtype_of(call).is_floating_point or not has_floats, "it counts in floats, and gives integers")
    return r.call("arange.start_step", *(r[operand] for operand in call.args), dtype=dtype_of(call))


@_converts("concat", "stack")
def _join(r: Recorder, call: relax.Call) -> native.Ref:
    _require(call.attrs.axis is not None, "it has no axis")
    return r.call("cat" if op_name(call) == "concat" else "stack", r[call.args[0]], int(call.attrs.axis))


@_converts("strided_slice")
def _slice(r: Recorder, call: relax.Call) -> native.Ref:
    x: native.Ref = r[call.args[0]]
    axes, firsts, ends, *given = (r[operand] for operand in call.args[1:])
    for axis, first, end, step in zip(axes, firsts, ends, given[0] if given else [1] * len(axes), strict=True):
        _require(isinstance(step, int) and step > 0, "its step is not a positive constant")
        x = r.call("slice.Tensor", x, axis, first, end, step)
    return x


@_converts("take")
def _take(r: Recorder, call: relax.Call) -> native.Ref:
    (x, indices), mode = call.args, str(call.attrs.mode)
    _require(mode in ("fast", "clip", "wrap"), f"its mode is {mode}")
    axis = int(call.attrs.axis or 0) % x.ty.ndim
    if not isinstance(indices.ty, relax.TensorType):
        positions = r.call("full", [], r[indices], dtype=torch.int64)
    else:
        positions = r[indices]
    if mode == "clip":
        positions = r.call("clamp", positions, 0, r.number(shape_of(x)[axis] - 1))
    elif mode == "wrap":
        positions = r.call("remainder.Scalar", positions, r.shape(x)[axis])
    if axis == 0 and x.ty.ndim == 2:
        return r.call("embedding", r[x], positions)
    return r.call("view", r.call("index_select", r[x], axis, r.call("view", positions, [-1])), r.shape(call))


@_converts("gather_elements")
def _gather(r: Recorder, call: relax.Call) -> native.Ref:
    indices = r.call("_to_copy", r[call.args[1]], dtype=torch.int64)
    return r.call("gather", r[call.args[0]], int(call.attrs.axis), indices)


@_converts("index_tensor")
def _index(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call("index.Tensor", r[call.args[0]], r[call.args[1]])


@_converts("tril", "triu")
def _triangle(r: Recorder, call: relax.Call) -> native.Ref:
    return r.call(op_name(call), r[call.args[0]], r[call.args[1]])


@_converts("tile")
def _tile(r: Recorder, call: relax.Call) -> native.Ref:
    repeats = _integers(call.attrs.repeats)
    return r.call("repeat", r[call.args[0]], [1] * (call.ty.ndim - len(repeats)) + repeats)


@_converts("nn.pad")
def _pad(r: Recorder, call: relax.Call) -> native.Ref:
    _require(str(call.attrs.pad_mode) == "constant", f"its mode is {call.attrs.pad_mode}")
    widths = _integers(call.attrs.pad_width)
    from_last = [side for axis in range(len(widths) - 2, -1, -2) for side in widths[axis : axis + 2]]
    return r.call("constant_pad_nd", r[call.args[0]], from_last, float(call.attrs.pad_value))
