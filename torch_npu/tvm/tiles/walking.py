"""Lists the intrinsics that a scheduled function calls, in order, with its loops written out."""

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any

import tvm
from tvm import s_tir, tirx

from torch_npu.tvm.tiles import intrinsics

MAX_CALLS = 1 << 20

Box = tuple[tuple[int, int], ...]  # The first index and the count, along each axis.
Scope = list[int]  # The turn of each loop around a statement, from the outermost.
Formula = Callable[[Scope], int]

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: min,
    tirx.Max: max,
}


@dataclasses.dataclass(eq=False)
class Buffer:
    name: str
    shape: tuple[int, ...]
    element_bytes: int
    is_on_chip: bool
    parameter: int | None  # Its place among the function's.
    is_double: bool = False


Call = tuple[str, list[tuple[Buffer, Box]]]
Statement = Callable[[Scope], Iterator[Call]]


def _formula(expression: Any, names: dict[Any, Formula]) -> Formula:
    if isinstance(expression, tirx.IntImm):
        value = int(expression.value)
        return lambda _: value
    if expression in names:
        return names[expression]
    if isinstance(expression, tirx.Cast):
        return _formula(expression.value, names)
    if type(expression) not in _OPERATORS:
        raise ValueError(f"The index {expression} is not plain arithmetic on the loops' variables.")
    combine, a, b = _OPERATORS[type(expression)], _formula(expression.a, names), _formula(expression.b, names)
    return lambda scope: combine(a(scope), b(scope))


class _Reader:
    """Reading TVM's objects is slow, so each statement becomes a Python function first."""

    def __init__(self, function: tirx.PrimFunc) -> None:
        self._parameters = {buffer: index for index, buffer in enumerate(function.params)}
        self._buffers: dict[Any, Buffer] = {}
        self._calls = 0

    def read(self, node: Any, names: dict[Any, Formula], depth: int, repeats: int) -> Statement:
        if isinstance(node, tirx.SeqStmt):
            parts = [self.read(part, names, depth, repeats) for part in node.seq]
            return lambda scope: (call for part in parts for call in part(scope))
        if isinstance(node, tirx.For):
            if not all(isinstance(x, tirx.IntImm) for x in (node.min, node.extent)) or node.step is not None:
                raise ValueError(f"The loop over {node.loop_var} has no constant bounds, or has a step.")
            turns = range(int(node.min), int(node.min) + int(node.extent))
            body = self.read(
                node.body, names | {node.loop_var: operator.itemgetter(depth)}, depth + 1, repeats * len(turns)
            )
            return lambda scope: (call for turn in turns for call in body([*scope, turn]))
        if not isinstance(node, s_tir.SBlockRealize):
            raise ValueError(f"The chip cannot run a {type(node).__name__}. Tensorise every block.")
        block = node.block
        if isinstance(block.body, tirx.BufferStore) or block.init is not None:
            raise ValueError(f"The block {block.name_hint!r} is not tensorised, so the chip cannot run it.")
        if not (isinstance(node.predicate, tirx.IntImm) and node.predicate.value):
            raise ValueError(f"The block {block.name_hint!r} has a condition. A tile's sizes must divide the layer's.")
        names = names | {x.var: _formula(y, names) for x, y in zip(block.iter_vars, node.iter_values, strict=True)}
        if not isinstance(block.body, tirx.Evaluate):
            return self.read(block.body, names, depth, repeats)
        self._calls += repeats
        if self._calls > MAX_CALLS:
            raise ValueError(f"The schedule calls intrinsics over {MAX_CALLS:,} times. Choose larger tiles.")
        return self._intrinsic(block, names)

    def _intrinsic(self, block: s_tir.SBlock, names: dict[Any, Formula]) -> Statement:
        arguments = getattr(block.body.value, "args", [])
        name = str(arguments[0].value) if arguments and isinstance(arguments[0], tvm.ir.StringImm) else ""
        operands = []
        for matched in block.match_buffers:
            buffer = self._buffer(matched.source.source)
            buffer.is_double |= buffer.is_on_chip and bool(block.annotations.get(intrinsics.DOUBLE_BUFFER, 0))
            operands.append((buffer, [(_formula(x.min, names), int(x.extent)) for x in matched.source.region]))

        def call(scope: Scope) -> Iterator[Call]:
            yield name, [(x, tuple((first(scope), count) for first, count in axes)) for x, axes in operands]

        return call

    def _buffer(self, given: Any) -> Buffer:
        if given not in self._buffers:
            shape, width = tuple(map(int, given.shape)), tvm.DataType(str(given.dtype)).bits // 8
            is_on_chip = given.scope() == intrinsics.SRAM
            self._buffers[given] = Buffer(str(given.name), shape, width, is_on_chip, self._parameters.get(given))
        return self._buffers[given]


def calls_of(function: tirx.PrimFunc) -> list[Call]:
    return list(_Reader(function).read(function.body, {}, 0, 1)([]))
