"""Records Relax's values in a Module."""

import functools
from typing import Any

import torch
import tvm
import tvm_ffi
from tvm import relax, tirx

from torch_npu._C import compiler as native
from torch_npu.tvm.graph.expressions import Expr, dtype_of, is_constant, shape_of, tensor_of
from torch_npu.tvm.graph.sizes import ARITHMETIC, Sizes, factors

_VARIES_FROM = 2


class Recorder:
    def __init__(self, sizes: Sizes) -> None:
        self.module = native.Module(torch.float32)
        self.sizes = sizes
        self.values: dict[Expr, Any] = {}
        self.statements: list[int] = []  # Of every call.
        # What the caller passes for each of the Module's inputs: a tensor, or a size as the length of one.
        self.inputs: list[Expr] = []
        self._variables: list[tuple[Expr, native.Extent]] = []
        self._constants: dict[object, native.Ref] = {}

    def call(self, op: str, *operands: object, **named: object) -> native.Ref:
        result = self.module.call(op, list(operands), **named)
        self.statements.append(result.statement)
        return result

    def add_input(self, value: Expr) -> None:
        """An axis whose size is a product arrives as its factors, since each of a file's sizes is one variable."""
        shape, split = shape_of(value), split_shape(value)
        extents = [int(size) if isinstance(size, tirx.IntImm) else self._variable(size) for size in split]
        name = f"input {len(self.inputs)} ({value.name})"
        given = self.module.input(name, dtype_of(value), extents, None, native.InputKind.VARIABLE)
        self.inputs.append(value)
        self.values[value] = given if len(split) == len(shape) else self.call("view", given, self.shape(value))

    def _find_variable(self, size: Expr) -> native.Extent | None:
        return next((extent for known, extent in self._variables if tvm_ffi.structural_equal(known, size)), None)

    def _variable(self, size: Expr) -> native.Extent:
        if (extent := self._find_variable(size)) is None:
            name = str(size.name if isinstance(size, tvm.ir.Var) else size)
            example = self.sizes.example(size)
            least, most = self.sizes.range(size)
            extent = self.module.variable(name, least, most, min(max(example, least), most), _VARIES_FROM)
            self._variables.append((size, extent))
        return extent

    def number(self, size: Expr) -> Any:
        if isinstance(size, tirx.IntImm | tirx.FloatImm):
            return size.value
        if (extent := self._find_variable(size)) is not None:
            return extent
        if isinstance(size, tvm.ir.Var):
            extent = self._variable(size)
            self.module.input(f"size {size.name}", torch.uint8, [extent], None, native.InputKind.VARIABLE)
            self.inputs.append(size)
            return extent
        if isinstance(size, tirx.Cast) and "int" in str(size.ty) and "int" in str(size.value.ty):
            return self.number(size.value)
        if type(size) not in ARITHMETIC:
            raise native.Refusal(f"the NPU cannot work out the size {size}")
        return self.call(ARITHMETIC[type(size)][0], self.number(size.a), self.number(size.b))

    def shape(self, value: Expr) -> list[Any]:
        return [self.number(size) for size in shape_of(value)]

    def __getitem__(self, value: Expr) -> Any:
        """An operand of a Relax call, as one of the Module's."""
        if isinstance(value, relax.Tuple):
            return [self[field] for field in value.fields]
        if is_constant(value):
            return self._constant(value)
        if value in self.values:
            return self.values[value]
        if tvm.ir.is_prim_expr(value):
            self.sizes.check_operand(value)
            return self.number(value)
        if not isinstance(value, relax.Var) or not isinstance(value.ty, relax.TensorType):
            raise native.Refusal("one of its operands is a tuple or a shape that is known only at run time")
        self.add_input(value)
        return self.values[value]

    def _constant(self, value: Expr) -> native.Ref:
        dtype, tensor = dtype_of(value), tensor_of(value)
        if tensor.numel() == 1:
            return self.call("full", list(tensor.shape), tensor.item(), dtype=dtype)
        key = tensor.data_ptr(), dtype, tensor.shape
        if key not in self._constants:
            name = f"constant {len(self._constants)}"
            stored = native.Stored(name, dtype, list(tensor.shape), functools.partial(tensor_of, value), False)
            self._constants[key] = self.module.stored(stored)
        return self._constants[key]


def split_shape(value: Expr) -> list[Expr]:
    return [factor for size in shape_of(value) for factor in factors(size)]
