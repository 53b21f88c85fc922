"""Symbolic sizes: their ranges, and their examples."""

import operator
from collections.abc import Callable, Mapping

import tvm
from tvm import relax, tirx

from torch_npu._C import compiler as native
from torch_npu.tvm.graph.expressions import Expr

Dimensions = Mapping[str, tuple[int, int]]
_DEFAULT_MOST = 65536
_LIMIT = (1 << 31) - 1
_EXAMPLE = 64

# Each with the Module's name for it.
ARITHMETIC: dict[type, tuple[str, Callable[[int, int], int]]] = {
    tirx.Add: ("sym::add", operator.add),
    tirx.Sub: ("sym::sub", operator.sub),
    tirx.Mul: ("sym::mul", operator.mul),
    tirx.FloorDiv: ("sym::floordiv", operator.floordiv),
    tirx.FloorMod: ("sym::mod", operator.mod),
    tirx.Min: ("sym::min", min),
    tirx.Max: ("sym::max", max),
}


def factors(size: Expr) -> list[Expr]:
    return factors(size.a) + factors(size.b) if isinstance(size, tirx.Mul) else [size]


def check_dimensions(dimensions: Dimensions, functions: list[relax.Function]) -> None:
    names = {str(x.name) for function in functions for x in relax.analysis.defined_symbolic_vars(function)}
    for name, given in dimensions.items():
        if name not in names:
            raise ValueError(f"The module has no size named {name!r}. It has: {', '.join(sorted(names)) or 'none'}.")
        is_pair = isinstance(given, tuple | list) and len(given) == 2 and all(type(x) is int for x in given)
        if not is_pair or not 1 <= given[0] <= given[1] <= _LIMIT:
            raise ValueError(f"The range of {name!r} must be (least, most), from 1 to {_LIMIT:,}, not {given!r}.")


class Sizes:
    """The ranges come from ``dimensions``, or else from the function's attributes."""

    def __init__(self, function: relax.Function, dimensions: Dimensions) -> None:
        lower, upper = (function.attrs.get(f"tir_var_{side}_bound") or {} for side in ("lower", "upper"))
        self._ranges: dict[str, tuple[int, int]] = {}
        self.analyzer = tvm.sym.Analyzer()  # It knows only the bounds that were stated.
        for variable in relax.analysis.defined_symbolic_vars(function):
            name = str(variable.name)
            least = min(max(int(lower.get(name, 1)), 1), _LIMIT)
            most = max(min(int(upper.get(name, _DEFAULT_MOST)), _LIMIT), least)
            # As in torch.export, whose lower bound of 2 admits 1.
            least, most = self._ranges[name] = dimensions.get(name, (1 if least == 2 else least, most))
            if name in dimensions or name in upper:
                self.analyzer.update(variable, tvm.sym.ConstIntBound(least, most))

    def range(self, size: Expr) -> tuple[int, int]:
        if isinstance(size, tvm.ir.Var):
            return self._ranges[str(size.name)]
        bound = self.analyzer.const_int_bound(size)
        most = int(bound.max_value)
        return max(int(bound.min_value), 1), most if most <= _LIMIT else _DEFAULT_MOST

    def example(self, size: Expr) -> int:
        if isinstance(size, tirx.IntImm):
            return int(size.value)
        if isinstance(size, tvm.ir.Var) and str(size.name) in self._ranges:
            least, most = self.range(size)
            return min(max(_EXAMPLE, least), most)
        if isinstance(size, tirx.Cast):
            return self.example(size.value)
        if type(size) not in ARITHMETIC:
            raise native.Refusal(f"the NPU cannot work out the size {size}")
        try:
            return ARITHMETIC[type(size)][1](self.example(size.a), self.example(size.b))
        except ZeroDivisionError:
            raise native.Refusal(f"the size {size} may divide by zero") from None
