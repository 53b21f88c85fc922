"""Python's arithmetic in a graph, on sizes that may be known only at launch."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from torch_npu._C import compiler as native


@dataclass
class LateFloat:
    """A float that depends on sizes. The device computes it, in float64 as Python would."""

    value: native.Value
    function: Callable[..., Any]
    arguments: Sequence[Any]


def _are_equal(a: Any, b: Any) -> bool:
    difference = a - b
    return difference.equals(0) if isinstance(difference, native.Size) else bool(difference == 0)


_ON_SIZES: dict[object, Callable[..., Any]] = {
    **{same: same for same in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    operator.neg: lambda size: 0 - size,
    operator.pow: lambda base, power: math.prod([base] * power) if power in range(9) else int(base) ** int(power),
    # From here on they add guards.
    operator.lt: operator.lt,
    operator.gt: operator.gt,
    operator.le: lambda a, b: not a > b,
    operator.ge: lambda a, b: not a < b,
    operator.eq: _are_equal,
    operator.ne: lambda a, b: not _are_equal(a, b),
    torch.sym_max: max,
    torch.sym_min: min,
}
# Each with its op, and the arguments that the op has besides.
_ON_FLOATS: dict[object, tuple[str, list[object]]] = {
    torch.sym_float: ("clone", []),
    torch.sym_sqrt: ("sqrt", []),
    operator.neg: ("neg", []),
    operator.add: ("add.Tensor", [1]),
    operator.sub: ("sub.Tensor", [1]),
    operator.mul: ("mul.Tensor", []),
    operator.truediv: ("div.Tensor", []),
}
_SCALING_OPS = [getattr(op, form) for op in (torch.ops.aten.mul, torch.ops.aten.div) for form in ("Scalar", "Tensor")]


def floats_to_pass_at_launch(inputs: Sequence[Node], nodes: Sequence[Node]) -> set[Node]:
    """The changing floats that only scale tensors, as a backward graph's often do. They need no guard."""
    floats = {node for node in inputs if isinstance(node.meta.get("val"), torch.SymFloat)}
    others = (node for node in nodes if floats and node.target not in _SCALING_OPS)
    return floats - {source for node in others for source in node.all_input_nodes}


def fixed(number: Any) -> Any:
    """The plain number, with guards that fix the sizes in it."""
    if isinstance(number, LateFloat):
        return number.function(*map(fixed, number.arguments))
    return int(number) if isinstance(number, native.Size) else number


def calculate(importer: native.Importer, function: Callable[..., Any], arguments: list[Any]) -> Any:
    if function is operator.getitem or not any(isinstance(each, native.Size | LateFloat) for each in arguments):
        return function(*arguments)
    if function in _ON_SIZES and all(isinstance(argument, int | native.Size) for argument in arguments):
        return _ON_SIZES[function](*arguments)
    if function not in _ON_FLOATS:
        return function(*map(fixed, arguments))
    operands = [
        each.value if isinstance(each, LateFloat) else importer.call("scalar_tensor", [each, torch.float64])[0]
        for each in arguments
    ]
    name, rest = _ON_FLOATS[function]
    (value,) = importer.call(name, [*operands, *rest])
    assert value is not None
    return LateFloat(value, function, arguments)
