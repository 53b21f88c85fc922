"""The composites. Earlier ones are matched first, and whatever is left is matched one operator at a time.

Most are recorded call by call, and the compiler's passes fuse them. Those with a ``record`` become one call.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping

from tvm.relax.dpl import DFPattern, is_const, is_op, wildcard

from torch_npu._C import compiler as native
from torch_npu.tvm.graph.expressions import Expr, are_equal, dtype_of, scalar_of, shape_of
from torch_npu.tvm.graph.operators import CONVERTERS, attend
from torch_npu.tvm.graph.recorder import Recorder

Parts = Mapping[str, Expr]
_ACTIVATIONS = ("nn.relu", "nn.gelu", "nn.gelu_tanh", "nn.silu", "nn.leakyrelu", "sigmoid", "tanh")


@dataclasses.dataclass(frozen=True)
class Composite:
    name: str
    pattern: DFPattern
    parts: Mapping[str, DFPattern] = dataclasses.field(default_factory=dict)
    accepts: Callable[[Parts], bool] = lambda parts: True
    record: Callable[[Recorder, Parts], native.Ref] | None = None


def _op(names: str | tuple[str, ...], *operands: DFPattern) -> DFPattern:
    ops = functools.reduce(operator.or_, (is_op(f"relax.{x}") for x in ([names] if isinstance(names, str) else names)))
    return ops(*operands)


def _maybe(names: str | tuple[str, ...], x: DFPattern, *others: DFPattern) -> DFPattern:
    return _op(names, x, *others) | x


def _with_epilogue(product: DFPattern) -> DFPattern:
    """A scale, a bias, a shortcut and an activation, of which each may be missing."""
    scaled = _maybe("multiply", product, wildcard())
    biased = _op("add", scaled, wildcard()) | _op("add", wildcard(), scaled) | scaled
    summed = _op("add", biased, wildcard()) | _op("add", wildcard(), biased) | biased
    return _op(_ACTIVATIONS, summed) | _op("clip", summed, wildcard(), wildcard()) | summed


def _products(name: str, ops: tuple[str, ...]) -> list[Composite]:
    def dequantized() -> DFPattern:
        return _op("dequantize", wildcard(), wildcard(), wildcard())

    integers = _with_epilogue(_op(ops, dequantized(), _maybe("permute_dims", dequantized())))
    return [
        Composite(f"npu.quantized_{name}", _maybe("quantize", integers, wildcard(), wildcard())),
        Composite(f"npu.{name}", _with_epilogue(_op(ops, wildcard(), _maybe("permute_dims", wildcard())))),
    ]


def _safe_softmax(scores: DFPattern) -> tuple[DFPattern, dict[str, DFPattern]]:
    """How TVM spells PyTorch's softmax that gives zeros for a row in which every score is hidden."""
    hidden, zero = is_const(), is_const()
    softmax = _op("nn.softmax", scores)
    flags = _op("astype", _op("logical_not", _op("equal", scores, hidden)))
    any_shown = _op("max", flags)
    safe = _op("where", _op("logical_not", _op("astype", any_shown)), _op("full_like", softmax, zero), softmax)
    return safe, {"scores": scores, "softmax": softmax, "any_shown": any_shown, "hidden": hidden, "zero": zero}


def _is_safe_softmax(parts: Parts) -> bool:
    rank, reduction = parts["softmax"].ty.ndim, parts["any_shown"].attrs
    axes = [int(axis) % rank for axis in reduction.axis or []]
    is_same_axis = bool(reduction.keepdims) and axes == [parts["softmax"].attrs.axis % rank]
    return is_same_axis and scalar_of(parts["hidden"]) == -math.inf and scalar_of(parts["zero"]) == 0


def _record_safe_softmax(r: Recorder, parts: Parts) -> native.Ref:
    return r.call("_safe_softmax", r[parts["scores"]], int(parts["softmax"].attrs.axis))


def _pytorch_attention(has_mask: bool) -> Composite:
    """PyTorch's decomposition, which scales both factors, and joins the batch and the heads for each product."""
    parts = {name: wildcard() for name in ("query", "keys", "value", *["mask"] * has_mask)}
    parts |= {"query_scale": is_const(), "key_scale": is_const()}

    def joined(name: str, x: DFPattern) -> DFPattern:
        parts[name] = _op("reshape", x, wildcard())
        return parts[name]

    query = joined("joined_query", _op("multiply", parts["query"], parts["query_scale"]))
    keys = joined("joined_keys", _op("multiply", parts["keys"], parts["key_scale"]))
    scores = joined("product", _op("matmul", query, keys))
    weights, softmax_parts = _safe_softmax(_op("add", scores, parts["mask"]) if has_mask else scores)
    weighted = _op("matmul", joined("joined_weights", weights), joined("joined_value", parts["value"]))
    result = joined("result", weighted)
    return Composite("npu.attention", result, parts | softmax_parts, _is_pytorch_attention, _record_attention)


def _is_pytorch_attention(parts: Parts) -> bool:
    if any(parts[name].ty.ndim != 4 for name in ("query", "keys", "value")):
        return False
    batch, heads, queries, width = shape_of(parts["query"])
    keys, value_width = shape_of(parts["value"])[2:]
    matrices = {
        "query": [queries, width],
        "keys": [width, keys],
        "value": [keys, value_width],
        "weights": [queries, keys],
        "result": [queries, value_width],
    }
    shapes = {name: [batch, heads, *matrices[name]] for name in ("keys", "value", "result")}
    shapes |= {name: [batch, heads, queries, keys] for name in ("product", "scores")}
    shapes |= {f"joined_{name}": [batch * heads, *matrices[name]] for name in ("query", "keys", "value", "weights")}
    scales = [scalar_of(parts[name]) for name in ("query_scale", "key_scale")]
    return (
        all(are_equal(shape_of(parts[name]), shape) for name, shape in shapes.items())
        and all(scale is not None and 1e-15 < scale < 1e15 for scale in scales)
        and dtype_of(parts["query"]) == dtype_of(parts["product"]) == dtype_of(parts["result"])
        and parts["softmax"].attrs.axis % 4 == 3
        and _is_safe_softmax(parts)
    )


def _record_attention(r: Recorder, parts: Parts) -> native.Ref:
    key = r.call("permute", r[parts["keys"]], [0, 1, 3, 2])
    scale = math.prod(scalar_of(parts[name]) or 0 for name in ("query_scale", "key_scale"))
    mask = r[parts["mask"]] if "mask" in parts else None
    return attend(r, r[parts["query"]], key, r[parts["value"]], attn_mask=mask, scale=scale)


def _written_attention() -> Composite:
    scaled = _maybe(("multiply", "divide"), _op("matmul", wildcard(), wildcard()), is_const())
    softmax = _op("nn.softmax", _maybe("add", scaled, wildcard()))
    pattern = _op("matmul", softmax, wildcard())
    return Composite("npu.attention", pattern, {"softmax": softmax}, _is_over_keys)


def _is_over_keys(parts: Parts) -> bool:
    return parts["softmax"].attrs.axis in (-1, parts["softmax"].ty.ndim - 1)


COMPOSITES = [
    _pytorch_attention(has_mask=True),
    _pytorch_attention(has_mask=False),
    _written_attention(),
    Composite("npu.attention", _op("nn.attention_bias", wildcard(), wildcard(), wildcard(), wildcard())),
    Composite("npu.safe_softmax", *_safe_softmax(wildcard()), _is_safe_softmax, _record_safe_softmax),
    *_products("matmul", ("matmul",)),
    *_products("convolution", tuple(name for name in CONVERTERS if name.startswith("nn.conv"))),
]


def single(name: str, operands: int) -> Composite:
    return Composite(f"npu.{name.removeprefix('nn.')}", _op(name, *(wildcard() for _ in range(operands))))
