"""Complex tensors in a Module. Each is a real tensor with a last axis for its two parts.

An op that takes or gives one has an entry of its own in the op table, which ``compiler/ops/numeric/parts.h`` describes.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Node

from torch_npu._C import compiler as native
from torch_npu.compiler.fx.nodes import is_float8


def held_type(traced: torch.Tensor) -> tuple[torch.dtype, list[Any]]:
    if traced.is_complex():
        return traced.dtype.to_real(), [*traced.shape, 2]
    return torch.uint8 if is_float8(traced.dtype) else traced.dtype, list(traced.shape)


def real_part(module: native.Module, parts: native.Ref) -> native.Ref:
    return module.call("select.int", [parts, -1, 0])


def operand_reader(module: native.Module, values: Mapping[Node, Any]) -> Callable[[object], object]:
    """Gives an argument of such an op in the form that its entry takes."""

    def read(argument: object) -> object:
        if isinstance(argument, Node):
            traced = argument.meta.get("val")
            is_real_tensor = isinstance(traced, torch.Tensor) and not traced.is_complex()
            return module.call("unsqueeze", [values[argument], -1]) if is_real_tensor else values[argument]
        if isinstance(argument, complex):
            return [argument.real, argument.imag]
        if argument is torch.bool:
            raise native.Refusal("it asks whether a complex number is zero by converting it")
        return argument.to_real() if isinstance(argument, torch.dtype) else argument

    return read
