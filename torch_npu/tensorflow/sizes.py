"""Sizes that a compiled file leaves open until it runs."""

import contextlib
import contextvars
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch_npu._C import compiler as native


@dataclass(frozen=True, eq=False)
class Formula:
    """Arithmetic on one records the same in the Module. It has no comparisons, as their answers could change."""

    recorder: native.Recorder
    operand: native.Ref | native.Extent
    example: int

    def __add__(self, other: "Size") -> "Size":
        return _apply("add", operator.add, self, other)

    def __mul__(self, other: "Size") -> "Size":
        return _apply("mul", operator.mul, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Size") -> "Size":
        return _apply("sub", operator.sub, self, other)

    def __rsub__(self, other: "Size") -> "Size":
        return _apply("sub", operator.sub, other, self)

    def __floordiv__(self, other: "Size") -> "Size":
        return _apply("floordiv", operator.floordiv, self, other)

    def __rfloordiv__(self, other: "Size") -> "Size":
        return _apply("floordiv", operator.floordiv, other, self)

    def __mod__(self, other: "Size") -> "Size":
        return _apply("mod", operator.mod, self, other)

    def __rmod__(self, other: "Size") -> "Size":
        return _apply("mod", operator.mod, other, self)

    def __neg__(self) -> "Size":
        return 0 - self


Size = int | Formula


def example_of(size: Size) -> int:
    return size.example if isinstance(size, Formula) else size


def operand_of(size: Size) -> object:
    return size.operand if isinstance(size, Formula) else size


def _apply(name: str, function: Callable[[int, int], int], a: Size, b: Size) -> Size:
    formula = a if isinstance(a, Formula) else b
    example = function(example_of(a), example_of(b))
    if not isinstance(formula, Formula):
        return example
    return Formula(formula.recorder, formula.recorder.call(f"sym::{name}", [operand_of(a), operand_of(b)]), example)


def greater(a: Size, b: Size) -> Size:
    return _apply("max", max, a, b)


def lesser(a: Size, b: Size) -> Size:
    return _apply("min", min, a, b)


def require(relation: str, a: Size, b: Size, message: str) -> None:
    """``relation`` is a name such as "le". A file refuses the sizes that break it."""
    holds = _apply(relation, getattr(operator, relation), a, b)
    if not example_of(holds):
        raise native.Refusal(f"{message}: {example_of(a)} against {example_of(b)}")
    if isinstance(holds, Formula):
        holds.recorder.call("_assert_scalar", [holds.operand, message])


_fixed: contextvars.ContextVar[list[Size] | None] = contextvars.ContextVar("fixed", default=None)


@contextlib.contextmanager
def noting_fixed(noted: list[Size]) -> Iterator[None]:
    token = _fixed.set(noted)
    try:
        yield
    finally:
        _fixed.reset(token)


def fixed(size: Size) -> int:
    """A formula may well have the same value for all inputs."""
    if (noted := _fixed.get()) is not None:
        noted.append(size)
    require("eq", size, example_of(size), "a size that cannot be dynamic")
    return example_of(size)
