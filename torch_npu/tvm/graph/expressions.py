"""Reading Relax's expressions and types."""

from collections.abc import Iterator
from typing import Any

import torch
import tvm
from tvm import relax

from torch_npu._C import compiler as native

Expr = Any
_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")


def bindings(function: relax.Function) -> Iterator[relax.Binding]:
    for block in function.body.blocks:
        yield from block.bindings


def op_name(value: Expr) -> str:
    """Without ``relax.``. It is empty for anything but a call of an operator."""
    is_operator = isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)
    return str(value.op.name).removeprefix("relax.") if is_operator else ""


def has_shape(value: Expr) -> bool:
    return isinstance(value.ty, relax.TensorType) and isinstance(value.ty.shape, relax.ShapeExpr)


def shape_of(value: Expr) -> list[Expr]:
    if not has_shape(value):
        raise native.Refusal("TVM does not know the shape of a tensor that it uses")
    return list(value.ty.shape.values)


def dtype_of(value: Expr) -> torch.dtype:
    name = str(value.ty.dtype)
    if name not in _DTYPES:
        raise native.Refusal(f"the NPU has no type {name}")
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def is_constant(value: Expr) -> bool:
    return isinstance(value, tvm.ir.GenericConst) and isinstance(value.ty, relax.TensorType)


def tensor_of(constant: Expr) -> torch.Tensor:
    """It shares the constant's memory."""
    return torch.from_dlpack(constant.value)


def scalar_of(value: Expr) -> float | None:
    """The value of a constant with one element."""
    return tensor_of(value).item() if is_constant(value) and tensor_of(value).numel() == 1 else None


def are_equal(first: list[Expr], second: list[Expr]) -> bool:
    return len(first) == len(second) and all(map(tvm.sym.Analyzer().can_prove_equal, first, second))
