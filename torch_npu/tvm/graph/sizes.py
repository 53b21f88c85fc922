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
    if not isinstance(dimensions, Mapping):
        raise TypeError(f"dimensions must map each size's name to (least, most), and {dimensions!r} does not.")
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
        self.analyzer = tvm.sym.Analyzer()  # It knows the bounds that were stated, and that no size is negative.
        self._with_defaults = tvm.sym.Analyzer()
        self.given, self._stated = dimensions, {*dimensions, *map(str, upper)}
        # A parameter that is a number need not be a size: it may be 0, negative or a float.
        self._numbers = {x for x in function.params if tvm.ir.is_prim_expr(x) and not self.is_stated(x)}
        for variable in relax.analysis.defined_symbolic_vars(function):
            name = str(variable.name)
            least = min(max(int(lower.get(name, 1)), 1), _LIMIT)
            most = max(min(int(upper.get(name, _DEFAULT_MOST)), _LIMIT), least)
            # As in torch.export, whose lower bound of 2 admits 1.
            least, most = self._ranges[name] = dimensions.get(name, (1 if least == 2 else least, most))
            if variable not in self._numbers:
                self._with_defaults.update(variable, tvm.sym.ConstIntBound(least, most))
                bounds = (least, most) if self.is_stated(variable) else (0, tvm.sym.ConstIntBound.POS_INF)
                self.analyzer.update(variable, tvm.sym.ConstIntBound(*bounds))

    def is_stated(self, size: tvm.ir.Var) -> bool:
        return str(size.name) in self._stated

    def check_operand(self, number: Expr) -> None:
        for variable in tirx.analysis.undefined_vars(number):
            if variable in self._numbers:
                raise native.Refusal(f"it uses the parameter {variable.name}, which is a number with no stated range")

    def range(self, size: Expr) -> tuple[int, int]:
        if isinstance(size, tvm.ir.Var):
            return self._ranges[str(size.name)]
        bound = self._with_defaults.const_int_bound(size)
        return max(int(bound.min_value), 1), min(int(bound.max_value), _LIMIT)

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
