"""Ops that work on each element by itself."""

import math
from typing import Any

import tensorflow as tf

from torch_npu.tensorflow.arrays import Array, Known
from torch_npu.tensorflow.operators.table import Call, floats, lowers, same_shape, supports

_SELU = (1.6732632423543772, 1.0507009873554805)  # Its alpha and its scale.

_OF_FLOATS = "Acos Acosh Asin Asinh Atan Atan2 Atanh Ceil Cos Cosh Elu Erf Erfc Erfinv Exp Expm1 Floor Lgamma Log Log1p"
_OF_FLOATS += " Reciprocal Round Rsqrt Sigmoid Sin Sinh Softplus Sqrt Tan Tanh"
_FLOAT_NAMES = {op: op.lower() for op in _OF_FLOATS.split()} | {
    "Inv": "reciprocal",
    "IsInf": "isinf",
    "IsNan": "isnan",
    "Pow": "pow.Tensor_Tensor",
    "RealDiv": "div.Tensor",
    "Rint": "round",
}
_NAMES = {
    "Abs": "abs",
    "Add": "add.Tensor",
    "AddV2": "add.Tensor",
    "BitwiseAnd": "bitwise_and.Tensor",
    "BitwiseOr": "bitwise_or.Tensor",
    "BitwiseXor": "bitwise_xor.Tensor",
    "Equal": "eq.Tensor",
    "FloorMod": "remainder.Tensor",
    "Greater": "gt.Tensor",
    "GreaterEqual": "ge.Tensor",
    "Invert": "bitwise_not",
    "Less": "lt.Tensor",
    "LessEqual": "le.Tensor",
    "LogicalAnd": "logical_and",
    "LogicalNot": "logical_not",
    "LogicalOr": "logical_or",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Mod": "fmod.Tensor",
    "Neg": "neg",
    "NotEqual": "ne.Tensor",
    "Relu": "relu",
    "SelectV2": "where.self",
    "Sub": "sub.Tensor",
    "TruncateMod": "fmod.Tensor",
}


def _square(x: Array) -> Array:
    return x * x


def _zero_where_zero(test: Array, value: Array) -> Array:
    return test.op("eq.Scalar", 0).where(value.filled(0), value)


_FORMULAS: dict[str, Any] = {
    "Div": lambda a, b: a / b if a.dtype.is_floating else a.op("div.Tensor_mode", b, "trunc"),
    "DivNoNan": lambda a, b: _zero_where_zero(b, a / b),
    # TensorFlow rounds the quotient of floats first, where Python and PyTorch do not.
    "FloorDiv": lambda a, b: (a / b).op("floor") if a.dtype.is_floating else a.op("div.Tensor_mode", b, "floor"),
    "IsFinite": lambda x: x.op("abs").op("lt.Scalar", float("inf")),
    "MulNoNan": lambda a, b: _zero_where_zero(b, a * b),
    "OnesLike": lambda x: x.builder.call("full", x.shape, 1, x.dtype),
    "Relu6": lambda x: x.op("hardtanh", 0, 6),
    "Selu": lambda x: x.op("elu", *_SELU),
    "Sign": lambda x: x.op("isnan").where(x, x.op("sign")),
    "Softsign": lambda x: x / (x.op("abs") + 1),
    "Square": _square,
    "SquaredDifference": lambda a, b: _square(a - b),
    "TruncateDiv": lambda a, b: a.op("div.Tensor_mode", b, "trunc"),
    "ZerosLike": lambda x: x.builder.call("full", x.shape, 0, x.dtype),
}

lowers(" ".join(_FLOAT_NAMES))(lambda call, x, *rest: floats(x).op(_FLOAT_NAMES[call.node.op], *rest))
lowers(" ".join(_NAMES))(lambda call, x, *rest: x.op(_NAMES[call.node.op], *rest))
lowers(" ".join(_FORMULAS))(lambda call, *inputs: _FORMULAS[call.node.op](*inputs))


def _scaled(product: Array, factor: float) -> Array | None:
    """What was multiplied by that constant, if anything was."""
    op, inputs = product.made_by
    for constant, other in (inputs, reversed(inputs)) if op == "Mul" else ():
        known = constant.origin if isinstance(constant, Array) else None
        if isinstance(known, Known) and known.elements.shape == () and isinstance(other, Array):
            return other if math.isclose(known.elements.item(), factor, rel_tol=1e-7) else None
    return None


def _inside(result: Array | None, op: str) -> Array | None:
    given = result.made_by[1][0] if result is not None and result.made_by[0] == op else None
    return given if isinstance(given, Array) else None


@lowers("Mul")
def _multiply(call: Call, a: Array, b: Array) -> Array:
    """GELU comes as ``0.5 * x * erfc(-x * sqrt(0.5))``, and the device's erfc is slow."""
    if a.dtype == tf.float32 and (argument := _inside(b, "Erfc")) is not None:
        x, same = _scaled(a, 0.5), _inside(_scaled(argument, math.sqrt(0.5)), "Neg")
        if x is not None and same is not None and x.origin is same.origin:
            return x.op("gelu")
    return a * b


@lowers("AddN")
def _sum(call: Call, total: Array, *terms: Array) -> Array:
    for term in terms:
        same_shape(total.shape, term.shape)
        total += term
    return total


@lowers("ClipByValue")
def _clip(call: Call, x: Array, least: Array, most: Array) -> Array:
    for bound in (least, most):
        if bound.rank:
            same_shape(x.shape, bound.shape)
    return x.op("minimum", most).op("maximum", least)


@lowers("LeakyRelu")
def _leaky_relu(call: Call, x: Array) -> Array:
    return x.op("leaky_relu", call["alpha"])


@lowers("Cast")
def _cast(call: Call, x: Array) -> Array:
    supports(not call["Truncate"], "it truncates instead of rounding")
    dtype: tf.DType = call["DstT"]
    return x.to(dtype)


@lowers("BiasAdd")
def _bias_add(call: Call, x: Array, bias: Array) -> Array:
    supports(x.rank >= 2, "its input has no axis of channels")
    same_shape([x.shape[-1 if call["data_format"] == "NHWC" else 1]], bias.shape)
    return x + (bias if call["data_format"] == "NHWC" else bias.reshape([-1] + [1] * (x.rank - 2)))


@lowers("Select")
def _select(call: Call, condition: Array, then: Array, otherwise: Array) -> Array:
    """A vector chooses whole rows."""
    same_shape(then.shape, otherwise.shape)
    if condition.rank:
        same_shape(condition.shape, then.shape[:1] if condition.rank == 1 else then.shape)
    if condition.rank == 1:
        condition = condition.reshape(condition.shape + [1] * (then.rank - 1))
    return condition.where(then, otherwise)
