"""Finds the quantised linear layer in a Relax module, and records it as one instruction."""

import dataclasses
from typing import Any

import torch
import tvm

from torch_npu._C import compiler as native
from torch_npu.tvm.graph.api import prepare
from torch_npu.tvm.graph.expressions import Expr, bindings, has_shape, is_constant, op_name, scalar_of, tensor_of
from torch_npu.tvm.graph.operators import must_divide

_FORM = "quantize(relu(matmul(dequantize(x), dequantize(weight)) + bias)), where the bias and the relu are optional"
_MAX_DEPTH = 32768


@dataclasses.dataclass(frozen=True)
class Form:
    """All that the instruction depends on. Its weights are apart."""

    rows: int
    columns: int
    depth: int
    input_scale: float
    input_zero: int
    has_relu: bool
    output_scale: float
    output_zero: int


@dataclasses.dataclass(frozen=True)
class Linear:
    form: Form
    weight: torch.Tensor  # [columns, depth]
    weight_scale: torch.Tensor  # [columns]
    bias: torch.Tensor  # [columns]

    def compile(self) -> native.Executable:
        form, module = self.form, native.Module(torch.float32)

        def number(value: float, dtype: torch.dtype) -> native.Ref:
            return module.call("full", [[], value], dtype=dtype)

        def stored(name: str) -> native.Ref:
            tensor = getattr(self, name)
            return module.stored(native.Stored(name, tensor.dtype, list(tensor.shape), lambda: tensor, False))

        x = module.input("x", torch.int8, [form.rows, form.depth], None, native.InputKind.VARIABLE)
        given = number(form.input_scale, torch.float32), number(form.input_zero, torch.int8)
        x = module.call("npu::dequantize", [x, *given, 0, 0, None])
        weight = module.call("npu::dequantize", [stored("weight"), stored("weight_scale"), None, 0, 0, None])
        y = module.call("linear", [x, weight, stored("bias")])
        y = module.call("relu", [y]) if form.has_relu else y
        wanted = number(form.output_scale, torch.float32), number(form.output_zero, torch.int8)
        y = module.call("npu::quantize", [y, *wanted, 0, 0, -128, 127, torch.int8, must_divide(form.output_scale)])
        module.output("y", y, [])
        return module.compile(set(), None, [])[0]


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(f"The function cannot be legalised, as {problem}. It must be one layer of int8: {_FORM}.")


def _by_column(value: Expr, columns: int, what: str) -> torch.Tensor:
    _require(is_constant(value) and str(value.ty.dtype) == "float32", f"its {what} is not a float32 constant")
    tensor = tensor_of(value)
    _require(tensor.shape in ((), (1,), (1, 1), (columns,), (1, columns)), f"its {what} differs within a column")
    return tensor.reshape(-1).expand(columns).clone()


def _scale_and_zero(call: Expr, what: str) -> tuple[float, int]:
    scale, zero = map(scalar_of, call.args[1:])
    _require(scale is not None and zero is not None, f"its {what} has no single constant scale and zero point")
    assert scale is not None
    assert zero is not None
    _require(str(call.args[1].ty.dtype) == "float32" and 0 < scale < torch.inf, f"its {what} has the scale {scale}")
    _require(zero in range(-128, 128), f"its {what} has the zero point {zero}")
    return scale, int(zero)


def read(module: tvm.IRModule) -> Linear:
    module, sizes = prepare(module, {})
    _require(len(sizes) == 1, f"the module has {len(sizes)} functions")
    function = module[next(iter(sizes))]
    values = {binding.var: binding.value for binding in bindings(function)}

    def defined(value: Expr, *ops: str) -> Any:
        """The call that gives it, which must be one of ``ops`` if there are any."""
        value = values.get(value, value)
        _require(
            not ops or op_name(value) in ops, f"it has {op_name(value) or 'no call'} in place of {' or '.join(ops)}"
        )
        return value

    result = defined(function.body.body)
    is_wrapped = isinstance(result, tvm.relax.Tuple) and len(result.fields) == 1
    quantize = defined(result.fields[0] if is_wrapped else result, "quantize")
    y = defined(quantize.args[0])
    has_relu = op_name(y) == "nn.relu"
    y, bias = defined(y.args[0]) if has_relu else y, tvm.relax.const(0, "float32")
    if op_name(y) == "add":
        y, bias = sorted(y.args, key=is_constant)
    product = defined(y, "matmul")
    left, right = defined(product.args[0], "dequantize"), defined(product.args[1], "dequantize", "permute_dims")
    is_transposed = op_name(right) == "permute_dims" and (right.attrs.axes or [1, 0])[0] in (1, -1)
    right = defined(right.args[0], "dequantize") if op_name(right) == "permute_dims" else right

    x, (codes, scales, zeros) = left.args[0], right.args
    _require(len(function.params) == 1 and x.same_as(function.params[0]), "x is not its one parameter")
    _require(is_constant(codes) and is_constant(zeros), "its weight is not a constant")
    _require(has_shape(x) and all(isinstance(size, tvm.tirx.IntImm) for size in x.ty.shape), "its sizes are not fixed")
    _require(x.ty.ndim == codes.ty.ndim == 2, "a factor is not a matrix")
    types = [str(value.ty.dtype) for value in (x, codes, quantize, left, right, product)]
    _require(types == ["int8"] * 3 + ["float32"] * 3, "its codes are not int8, or its floats not float32")
    _require(not tensor_of(zeros).any(), "its weight has a zero point")
    _require(scalar_of(scales) or right.attrs.axis % 2 != is_transposed, "its weight's scale differs within a column")
    weight = (tensor_of(codes) if is_transposed else tensor_of(codes).T).contiguous()
    rows, (columns, depth) = int(x.ty.shape[0]), weight.shape
    _require(rows >= 1 and columns >= 2 and 2 <= depth <= _MAX_DEPTH, f"its sizes are {rows}x{columns}x{depth}")
    form = Form(rows, columns, depth, *_scale_and_zero(left, "input"), has_relu, *_scale_and_zero(quantize, "result"))
    return Linear(form, weight, _by_column(scales, columns, "weight's scale"), _by_column(bias, columns, "bias"))
